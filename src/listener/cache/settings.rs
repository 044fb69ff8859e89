//! What `INITPARAMS` and a descriptor ask of the cache.

use std::time::Duration;

use super::descriptor;
use super::server::Server;
use crate::connect::{Keys, Params, invalid};
use crate::error::Result;
use crate::listener::{Setup, Traits};
use crate::sql::CacheMode;

pub const KEYS: Keys = Keys {
    urls: &["url"],
    shown: &[
        "user",
        "descriptor",
        "mode",
        "convertToUpsert",
        "ttl",
        "maxRetryAttempts",
        "transactionTimeout",
        "writeBehindConfig",
    ],
    hidden: &["password", "secret"],
    ..Keys::NONE
};

pub const WRITE_BEHIND_FORM: &str = "T<seconds>, C<count> or both, such as T20;C250";

const DEFAULT_TIMEOUT_SECONDS: u32 = 30;

pub struct Settings {
    pub servers: Vec<Server>,
    /// The maps that a descriptor names.
    pub maps: Vec<NamedMap>,
    /// These two serve where no mapping says otherwise.
    pub mode: CacheMode,
    pub convert_to_upsert: bool,
    /// 0 is for ever.
    pub ttl_seconds: u32,
    pub timeout: Duration,
    pub traits: Traits,
}

pub struct NamedMap {
    pub name: String,
    pub prefix: String,
    pub server: usize,
}

/// eXtreme Scale's `writeBehindConfig`. What it leaves out stays as the listener's options have it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WriteBehind {
    pub interval_ms: Option<u32>,
    pub count: Option<u32>,
}

impl WriteBehind {
    pub fn parse(text: &str) -> Option<WriteBehind> {
        let mut parsed = WriteBehind::default();
        for part in text.split(';').map(str::trim).filter(|part| !part.is_empty()) {
            let (letter, digits) = part.split_at_checked(1)?;
            let number = digits.parse::<u32>().ok().filter(|number| *number > 0)?;
            match letter {
                "T" | "t" if parsed.interval_ms.is_none() => parsed.interval_ms = Some(number.checked_mul(1000)?),
                "C" | "c" if parsed.count.is_none() => parsed.count = Some(number),
                _ => return None,
            }
        }
        Some(parsed)
    }
}

impl Settings {
    /// A parameter wins over the descriptor, but `mode` and `convertToUpsert` only fill in for it.
    pub fn read(setup: &Setup) -> Result<Settings> {
        let params = Params::parse(&setup.init_params, &KEYS, &setup.secret_key)?;
        let described = match (params.get("descriptor"), params.get("url")) {
            (Some(_), Some(_)) => {
                return Err(invalid("parameters \"url\" and \"descriptor\" are both given")
                    .with_hint("A descriptor has its own addresses, in catalogEndPoints."));
            }
            (Some(path), None) => descriptor::read(path, &params, setup)?,
            (None, _) => descriptor::Descriptor { servers: vec![Server::new(&params)?], ..Default::default() },
        };
        let write_behind =
            params.typed("writeBehindConfig", WRITE_BEHIND_FORM, WriteBehind::parse)?.unwrap_or_default();
        let timeout = params.number("transactionTimeout")?.or(described.timeout_seconds).filter(|seconds| *seconds > 0);
        Ok(Settings {
            servers: described.servers,
            mode: params.choice("mode", &CacheMode::NAMES)?.unwrap_or(CacheMode::Push),
            convert_to_upsert: params.boolean("convertToUpsert")?.unwrap_or(false),
            ttl_seconds: params.number("ttl")?.unwrap_or(0),
            timeout: Duration::from_secs(timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into()),
            traits: Traits {
                keeps_rows: true,
                max_retry_attempts: params.number("maxRetryAttempts")?.or(described.max_retry_attempts),
                batch_size: write_behind.count.or(described.write_behind.count),
                batch_interval_ms: write_behind.interval_ms.or(described.write_behind.interval_ms),
                ignore_unmapped: !described.maps.is_empty(),
                mappings: described.mappings,
                notices: described.notices,
                ..Traits::default()
            },
            maps: described.maps,
        })
    }

    /// The server and the key prefix of the map that a `MAP` clause names.
    pub fn locate(&self, name: String) -> Result<(usize, String)> {
        match self.maps.iter().find(|map| map.prefix == name || map.name.eq_ignore_ascii_case(&name)) {
            Some(map) => Ok((map.server, map.prefix.clone())),
            None if self.servers.len() == 1 => Ok((0, name)),
            None => Err(invalid(format!("the descriptor has several domains and no map \"{name}\""))
                .with_hint("Add a tableMapping for it, or name one of the descriptor's maps in the MAP clause.")),
        }
    }
}
