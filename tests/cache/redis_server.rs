//! A throwaway Redis.

use std::process::Command;

use redis::FromRedisValue;
use tempfile::TempDir;

use crate::support::*;

/// It saves only when it is told to.
pub struct Redis {
    pub port: u16,
    args: Vec<String>,
    process: Option<Process>,
    directory: TempDir,
}

impl Redis {
    pub async fn start(args: &[&str]) -> Redis {
        let args = args.iter().map(|&arg| arg.into()).collect();
        let mut redis = Redis { port: free_port(), args, process: None, directory: TempDir::new().unwrap() };
        redis.launch().await;
        redis
    }

    pub async fn launch(&mut self) {
        let mut command = Command::new("redis-server");
        command.current_dir(&self.directory).args([
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--port",
            &self.port.to_string(),
        ]);
        let process = Process::spawn(command.args(&self.args), &self.directory.path().join("redis.log"));
        self.process.insert(process).wait_for_log("Ready to accept connections").await;
    }

    /// `kill -9`.
    pub fn crash(&mut self) {
        self.process = None;
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.as_mut().unwrap().signal(signal);
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn call<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    pub fn run(&self, words: &[&str]) {
        self.call::<redis::Value>(words);
    }

    /// `key value` for every key but the listeners' own, sorted.
    pub fn entries(&self) -> Vec<String> {
        let script = "local all = {} for _, key in ipairs(redis.call('KEYS', '*')) do \
            if not key:find('^aftercommit:') then all[#all + 1] = key .. ' ' .. redis.call('GET', key) end end return all";
        let mut entries: Vec<String> = self.call(&["EVAL", script, "0"]);
        entries.sort();
        entries
    }

    /// The hash of the only listener.
    pub fn position_key(&self) -> String {
        self.call::<Vec<String>>(&["KEYS", "aftercommit:*"]).remove(0)
    }

    /// Duplicates and misses.
    pub fn counts(&self) -> (u64, u64) {
        self.call(&["HMGET", &self.position_key(), "duplicates", "misses"])
    }
}
