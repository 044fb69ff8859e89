//! A schema registry with Confluent's API.

use std::collections::HashMap;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use serde_json::{Value, json};

use crate::connect::{Params, causes, invalid};
use crate::error::{Code, Error, Result};
use crate::listener::Failure;
use crate::listener::http;

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Registry {
    client: Client,
    url: Url,
    /// By subject and schema.
    ids: HashMap<(String, String), u32>,
}

impl Registry {
    pub fn new(url: &str, params: &Params) -> Result<Registry> {
        let url =
            http::parse_url(url).ok_or_else(|| invalid("the schema registry must be an http:// or https:// URL"))?;
        let client = http::builder(params, TIMEOUT)?.build().map_err(|cause| invalid(causes(&cause)))?;
        Ok(Registry { client, url, ids: HashMap::new() })
    }

    pub async fn reach(&self) -> Result<(), Failure> {
        self.call(&["subjects"], None).await.map(drop).map_err(|failure| Failure::Unavailable(failure.error().clone()))
    }

    /// The schema's id. A schema that the registry refuses is a rejection that names no event.
    pub async fn register(&mut self, subject: &str, schema: String) -> Result<u32, Failure> {
        let entry = (subject.to_owned(), schema);
        if let Some(&id) = self.ids.get(&entry) {
            return Ok(id);
        }
        let answer = self.call(&["subjects", subject, "versions"], Some(json!({"schema": entry.1}))).await?;
        let id = answer["id"].as_u64().and_then(|id| id.try_into().ok());
        let id = id.ok_or_else(|| Failure::Unavailable(self.error(Code::PROTOCOL_VIOLATION, "gave no schema id")))?;
        self.ids.insert(entry, id);
        Ok(id)
    }

    async fn call(&self, path: &[&str], body: Option<Value>) -> Result<Value, Failure> {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("a web address has a path").pop_if_empty().extend(path);
        let request = match body {
            Some(body) => self
                .client
                .post(url)
                .header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json")
                .body(body.to_string()),
            None => self.client.get(url),
        };
        let outage =
            |cause| Failure::Unavailable(http::outage(&self.url, cause).error().clone().context("schema registry"));
        let response = request.send().await.map_err(outage)?;
        let status = response.status();
        let answer: Value = serde_json::from_slice(&http::body(response).await.map_err(outage)?).unwrap_or_default();
        match (status.as_u16(), path) {
            (200..300, _) => Ok(answer),
            (409 | 422, [_, subject, _]) => {
                let reason: String = answer["message"].as_str().unwrap_or(status.as_str()).chars().take(500).collect();
                let error = self
                    .error(Code::DATATYPE_MISMATCH, &format!("refuses the schema for subject {subject:?}: {reason}"));
                let hint = "Relax the subject's compatibility, or give the table another SUBJECT in MAPPINGS.";
                Err(Failure::Rejected { sequence: None, error: error.with_hint(hint) })
            }
            _ => Err(Failure::Unavailable(self.error(Code::CONNECTION_FAILURE, &format!("answered {status}")))),
        }
    }

    fn error(&self, code: Code, message: &str) -> Error {
        Error::new(code, format!("the schema registry at {} {message}", http::address(&self.url)))
    }
}
