//! Members in one process, for the promises that SQL cannot show.

use futures::future::join_all;
use tempfile::TempDir;
use tokio::time::timeout;

use super::*;
use crate::state::Alert;

const DEADLINE: Duration = Duration::from_secs(120);

async fn start(directory: &TempDir, name: &str, seed: Option<&Cluster>) -> Arc<Cluster> {
    let config = Config {
        name: Some(Name::new(name)),
        peer_listen: Some("127.0.0.1:0".into()),
        join: seed.and_then(|seed| seed.description.address.clone()).into_iter().collect(),
        secret: Some("a secret for the tests".into()),
        ..Config::default()
    };
    let started = Cluster::start(config, State::open(directory.path()).unwrap());
    timeout(DEADLINE, started).await.unwrap().unwrap()
}

async fn three() -> ([TempDir; 3], [Arc<Cluster>; 3]) {
    let directories = [(); 3].map(|()| TempDir::new().unwrap());
    let a = start(&directories[0], "a", None).await;
    let b = start(&directories[1], "b", Some(&a)).await;
    let c = start(&directories[2], "c", Some(&b)).await;
    (directories, [a, b, c])
}

/// A member that outlived its directory would end the process at its next write.
async fn stop(members: &[Arc<Cluster>]) {
    for member in members {
        member.shutdown().await.unwrap();
    }
}

fn numbered(number: i64) -> Command {
    let (subject, kind, message) = Default::default();
    Command::Alert(Alert { time: number, subject, kind, message, resolved: false })
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_keep_their_order_and_are_applied_once_while_leaders_change() {
    let (_directories, members) = three().await;
    let mut proposals = Vec::new();
    for number in 0..90 {
        proposals.push(members[2].propose(numbered(number)));
        tokio::time::sleep(Duration::from_millis(2)).await;
        if number % 10 == 0 {
            for member in members.clone() {
                tokio::spawn(async move { member.resign().await });
            }
        }
    }
    assert!(join_all(proposals).await.iter().all(Result::is_ok));
    assert!(members[2].leader().await.unwrap().term > 1);
    for member in &members {
        member.catch_up().await.unwrap();
        assert!(member.state().alerts().iter().map(|alert| alert.time).eq(0..90));
    }
    stop(&members).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn edits_from_every_member_at_once_all_count() {
    let (_directories, members) = three().await;
    let edits = (0..30).map(|number| {
        members[number % 3].define(move |catalog| Ok(catalog.namespaces.insert(number.to_string(), Arc::new(()))))
    });
    assert!(join_all(edits).await.iter().all(|earlier| *earlier == Ok(None)));
    members[1].catch_up().await.unwrap();
    assert_eq!(members[1].state().catalog().namespaces.len(), 30);
    stop(&members).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_carries_messages_both_ways_and_breaks_when_the_term_ends() {
    let (_directories, members) = three().await;
    let leader = members.iter().find(|member| member.leading_term().is_some()).unwrap();
    let follower = members.iter().find(|member| member.leading_term().is_none()).unwrap();
    leader.accept_streams(async |mut sender: Sender<usize>, mut receiver: Receiver<String>| {
        while let Ok(text) = receiver.receive().await {
            sender.send(&text.len()).await.unwrap();
        }
    });
    let stream = follower.open_stream::<String, usize>(&follower.leader().await.unwrap()).await;
    let (mut sender, mut receiver) = stream.unwrap();
    sender.send(&"x".repeat(3 << 20)).await.unwrap();
    assert_eq!(receiver.receive().await, Ok(3 << 20));
    leader.resign().await;
    assert_eq!(timeout(DEADLINE, receiver.receive()).await.unwrap().unwrap_err().code, Code::CONNECTION_FAILURE);
    stop(&members).await;
}
