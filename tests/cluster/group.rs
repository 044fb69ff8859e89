//! A cluster of real processes, whose members are named A, B, C and so on.

use std::fs;
use std::ops::{Index, IndexMut};

use super::network::Network;
use crate::support::*;

pub const SECRET: &str = "a secret for the cluster tests";

pub fn name(member: usize) -> String {
    char::from(b'A' + member as u8).to_string()
}

fn member_named(name: &str) -> usize {
    (name.as_bytes()[0] - b'A').into()
}

#[derive(Default)]
pub struct Group {
    pub servers: Vec<Server>,
    /// Where each member is reached by the others.
    pub addresses: Vec<String>,
    pub network: Network,
}

impl Group {
    /// A member for each of these server groups.
    pub async fn start(groups: &[&str]) -> Group {
        let mut group = Group::default();
        for server_groups in groups {
            let member = group.add(Server::stopped(), server_groups).await;
            group.launch(member).await;
        }
        group.wait_until_whole().await;
        group
    }

    /// Gives a stopped server the flags of the next member.
    pub async fn add(&mut self, server: Server, groups: &str) -> usize {
        let (member, port) = (self.servers.len(), free_port());
        self.addresses.push(self.network.proxy(member, port).await);
        let server = server.with_args(&["--name", &name(member), "--server-groups", groups]);
        let server = server.with_args(&["--peer-listen", &format!("127.0.0.1:{port}")]);
        let server = server.with_args(&["--peer-advertise", &self.addresses[member]]);
        self.servers.push(server.with_env("AFTERCOMMIT_CLUSTER_SECRET", SECRET));
        member
    }

    pub fn spawn(&mut self, member: usize) {
        let mut command = self[member].command();
        if self.addresses.len() > 1 {
            command.args(["--join", &self.addresses.join(",")]);
        }
        self[member].spawn_as(command);
        let pid = self[member].process().id();
        self.network.set_pid(member, pid);
    }

    pub async fn launch(&mut self, member: usize) {
        self.spawn(member);
        self[member].ready().await;
    }

    /// As if its disk had died.
    pub fn wipe(&mut self, member: usize) {
        self[member].kill();
        fs::remove_dir_all(self[member].data_dir()).unwrap();
    }

    /// Waits until every member sees every other running.
    pub async fn wait_until_whole(&self) {
        let running = vec!["RUNNING"; self.servers.len()];
        for server in &self.servers {
            server.client().await.wait_for_rows("SELECT status FROM sys.members", &running).await;
        }
    }

    /// The leader, as `witness` sees it.
    pub async fn leader(&self, witness: usize) -> usize {
        self.member_from(witness, "SELECT id FROM sys.members WHERE is_leader").await
    }

    /// The primary of the only listener, as `witness` sees it.
    pub async fn primary(&self, witness: usize) -> usize {
        self.member_from(witness, "SELECT primary_member FROM sys.queues WHERE primary_member IS NOT NULL").await
    }

    async fn member_from(&self, witness: usize, query: &str) -> usize {
        let client = self[witness].client().await;
        member_named(&eventually_some(query, async || client.try_rows(query).await.ok()?.pop()).await)
    }
}

impl Index<usize> for Group {
    type Output = Server;

    fn index(&self, member: usize) -> &Server {
        &self.servers[member]
    }
}

impl IndexMut<usize> for Group {
    fn index_mut(&mut self, member: usize) -> &mut Server {
        &mut self.servers[member]
    }
}

/// Runs a statement that is safe to repeat until the cluster takes it.
pub async fn insist(server: &Server, sql: &str) {
    let client = server.client().await;
    eventually_eq(async || client.try_rows(sql).await.err(), None).await;
}

/// A table `t`, and a listener `audit` that writes `audit.json` in its primary's working directory.
pub fn audited_table(options: &str, groups: &str) -> String {
    format!(
        "CREATE ASYNCEVENTLISTENER audit (LISTENERCLASS 'FileWriter' INITPARAMS 'path=audit.json' \
         BATCHTIMEINTERVAL 0 {options}) SERVER GROUPS ({groups});
         CREATE TABLE t (id int PRIMARY KEY, note text) ASYNCEVENTLISTENER (audit)"
    )
}

/// The events that this server has written for `audit`.
pub fn audited(server: &Server) -> Vec<serde_json::Value> {
    let text = fs::read_to_string(server.path("audit.json")).unwrap_or_default();
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn audited_ids(server: &Server) -> Vec<i64> {
    audited(server).iter().map(|event| event["key"]["id"].as_i64().unwrap()).collect()
}

pub const FLUSH: &str = "CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('audit', true, 100)";
