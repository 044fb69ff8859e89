//! Apache Kafka in KRaft mode, and Apicurio's schema registry.

use std::fs;
use std::process::Command;
use std::sync::{Arc, Weak};

use serde_json::Value;
use tempfile::TempDir;

use super::{java, parse_lines, reader};
use crate::support::{Process, Signal, eventually, free_port, run, tools};

pub struct Broker {
    pub address: String,
    process: Option<Process>,
    directory: TempDir,
}

impl Broker {
    /// Tests that run at the same time share it, and keep to their own topics.
    pub async fn shared() -> Arc<Broker> {
        static SHARED: tokio::sync::Mutex<Weak<Broker>> = tokio::sync::Mutex::const_new(Weak::new());
        let mut shared = SHARED.lock().await;
        let broker = match shared.upgrade() {
            Some(broker) => broker,
            None => Arc::new(Broker::start().await),
        };
        *shared = Arc::downgrade(&broker);
        broker
    }

    /// Topics that it makes by itself have four partitions.
    pub async fn start() -> Broker {
        Broker::start_with("", "", &[]).await
    }

    /// With further listeners (each led by a comma), settings, and arguments for formatting its storage.
    pub async fn start_with(listeners: &str, settings: &str, formatting: &[&str]) -> Broker {
        let directory = TempDir::with_prefix("aftercommit-test-").unwrap();
        let [address, controller] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
        let settings = format!(
            "process.roles=broker,controller\nnode.id=1\ncontroller.quorum.voters=1@{controller}\nlog.dirs=data\n\
             listeners=PLAINTEXT://{address},CONTROLLER://{controller}{listeners}\ncontroller.listener.names=CONTROLLER\n\
             broker.heartbeat.interval.ms=500\nbroker.session.timeout.ms=4000\nlog.cleaner.enable=false\nnum.partitions=4\n\
             offsets.topic.replication.factor=1\noffsets.topic.num.partitions=1\ntransaction.state.log.min.isr=1\n\
             transaction.state.log.replication.factor=1\ntransaction.state.log.num.partitions=1\n{settings}"
        );
        fs::write(directory.path().join("server.properties"), settings).unwrap();
        let mut broker = Broker { address, process: None, directory };
        let format = ["kafka.tools.StorageTool", "format", "-t", "YWZ0ZXJjb21taXQtdGVzdA", "-c", "server.properties"];
        run(broker.command(&[&format, formatting].concat()), "").await.success();
        broker.launch().await;
        broker
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = java("kafka");
        command.current_dir(self.directory.path()).args(arguments);
        command
    }

    pub async fn launch(&mut self) {
        let mut command = self.command(&["kafka.Kafka", "server.properties"]);
        let process = Process::spawn(&mut command, &self.directory.path().join("kafka.log"));
        self.process.insert(process).wait_for_log("Kafka Server started").await;
    }

    pub async fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        process.signal(Signal::TERM);
        process.exited().await;
    }

    pub async fn create_topic(&self, topic: &str, partitions: &str, settings: &[&str]) {
        reader("create_topic", &[&[&self.address, topic, partitions], settings].concat(), "").await;
    }

    /// What kcat reads of committed messages, as `{partition, key, value, headers}`, partition by partition.
    pub async fn messages(&self, topic: &str) -> Vec<Value> {
        let mut kcat = Command::new("kcat");
        kcat.args(["-C", "-e", "-q", "-J", "-b", &self.address, "-t", topic]);
        kcat.args(["-X", "isolation.level=read_committed", "-X", "fetch.wait.max.ms=20"]);
        let mut messages = parse_lines(&run(kcat, "").await.success());
        for message in &mut messages {
            let json = |text: &Value| text.as_str().map_or(Value::Null, |text| serde_json::from_str(text).unwrap());
            let headers = message["headers"].as_array().into_iter().flat_map(|headers| headers.chunks(2));
            let headers = headers.map(|pair| (pair[0].as_str().unwrap().to_owned(), json(&pair[1]))).collect();
            message["key_text"] = message["key"].clone();
            (message["key"], message["value"], message["headers"]) =
                (json(&message["key"]), json(&message["payload"]), Value::Object(headers));
        }
        messages.sort_by_key(|message| message["partition"].as_u64());
        messages
    }

    /// The partitions that Java's producer picks for these keys.
    pub async fn partitions_by_java(&self, topic: &str, keys: &[&str]) -> Vec<Value> {
        parse_lines(&run(self.command(&["Partitions", &self.address, topic]), keys.join("\n")).await.success())
    }
}

/// Keeps schemas in memory, and demands backward compatibility as Confluent's does.
pub struct Registry {
    pub url: String,
    pub process: Process,
    _directory: TempDir,
}

impl Registry {
    pub async fn start() -> Registry {
        let (directory, port) = (TempDir::with_prefix("aftercommit-test-").unwrap(), free_port());
        let mut command = java("registry");
        command.args(["-Dquarkus.http.host=127.0.0.1", &format!("-Dquarkus.http.port={port}")]);
        command
            .args(["-Dregistry.rules.global.compatibility=BACKWARD", "-jar"])
            .arg(tools().join("registry/runner.jar"));
        let mut process = Process::spawn(&mut command, &directory.path().join("registry.log"));
        process.wait_for_log("started in").await;
        let registry =
            Registry { url: format!("http://127.0.0.1:{port}/apis/ccompat/v6"), process, _directory: directory };
        eventually("the registry to answer", async || registry.subjects().await.is_some()).await;
        registry
    }

    pub async fn subjects(&self) -> Option<Vec<String>> {
        let tls = aftercommit::connect::tls::Tls::default().client_config().unwrap();
        let client = reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().build().unwrap();
        let answer = client.get(format!("{}/subjects", self.url)).send().await.ok()?;
        serde_json::from_slice(&answer.bytes().await.ok()?).ok()
    }

    /// What Confluent's Python client reads, as `{partition, key, value}`.
    pub async fn messages(&self, broker: &Broker, topic: &str) -> Vec<Value> {
        reader("consume_avro", &[&broker.address, topic, &self.url], "").await
    }
}
