//! Loopback proxies in front of the members' peer ports, which can hold traffic back.
//!
//! What is held back arrives when the cut heals, as it would over a real network.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::support::free_port;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut {
    /// No bytes pass from the first member to the second, whoever made the connection.
    Bytes(usize, usize),
    /// Connections that the first member makes to the second carry nothing, as behind a firewall.
    Calls(usize, usize),
}

#[derive(Clone, Default)]
pub struct Network {
    cuts: watch::Sender<BTreeSet<Cut>>,
    pids: Arc<Mutex<BTreeMap<usize, u32>>>,
}

impl Network {
    /// Returns the address at which the others reach `member`, whose own port is `port`.
    pub async fn proxy(&self, member: usize, port: u16) -> String {
        let address = format!("127.0.0.1:{}", free_port());
        let (listener, network) = (TcpListener::bind(&address).await.unwrap(), self.clone());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(network.clone().relay(socket, member, port));
            }
        });
        address
    }

    pub fn set_pid(&self, member: usize, pid: u32) {
        self.pids.lock().insert(member, pid);
    }

    pub fn cut(&self, cuts: impl IntoIterator<Item = Cut>) {
        self.cuts.send_modify(|all| all.extend(cuts));
    }

    pub fn isolate(&self, member: usize) {
        let others: Vec<usize> = self.pids.lock().keys().copied().collect();
        self.cut(others.into_iter().flat_map(|other| [Cut::Bytes(member, other), Cut::Bytes(other, member)]));
    }

    pub fn heal(&self) {
        self.cuts.send_replace(BTreeSet::new());
    }

    async fn relay(self, near: TcpStream, callee: usize, port: u16) -> Option<()> {
        let (network, caller_port) = (self.clone(), near.peer_addr().ok()?.port());
        let caller = tokio::task::spawn_blocking(move || network.member_calling_from(caller_port)).await.ok()??;
        let far = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
        near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
        let ((from_caller, to_caller), (from_callee, to_callee)) = (near.into_split(), far.into_split());
        let call = Cut::Calls(caller, callee);
        tokio::join!(
            self.pass(from_caller, to_callee, [call, Cut::Bytes(caller, callee)]),
            self.pass(from_callee, to_caller, [call, Cut::Bytes(callee, caller)]),
        );
        None
    }

    async fn pass(&self, mut from: OwnedReadHalf, mut to: OwnedWriteHalf, stoppers: [Cut; 2]) {
        let (mut cuts, mut buffer) = (self.cuts.subscribe(), vec![0; 64 << 10]);
        loop {
            let length = from.read(&mut buffer).await.unwrap_or(0);
            cuts.wait_for(|cuts| !stoppers.iter().any(|cut| cuts.contains(cut))).await.unwrap();
            if length == 0 || to.write_all(&buffer[..length]).await.is_err() {
                return;
            }
        }
    }

    /// The traffic is encrypted, so only the kernel can say which member owns a connection.
    fn member_calling_from(&self, port: u16) -> Option<usize> {
        let (local, sockets) = (format!("0100007F:{port:04X}"), fs::read_to_string("/proc/net/tcp").unwrap());
        let rows = sockets.lines().filter(|line| line.contains(&local));
        let rows = rows.map(|line| line.split_whitespace().collect::<Vec<_>>());
        let names: Vec<_> = rows.filter(|row| row[1] == local).map(|row| format!("socket:[{}]", row[9])).collect();
        let owns = |pid: &u32| {
            let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            files.flat_map(|file| fs::read_link(file.path())).any(|file| names.iter().any(|name| file == *name))
        };
        let pids = self.pids.lock().clone();
        pids.into_iter().find(|(_, pid)| owns(pid)).map(|(member, _)| member)
    }
}
