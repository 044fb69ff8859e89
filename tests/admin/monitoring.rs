//! Health checks, metrics and the status page.

use std::process::Command;

use super::{AUDITED_TABLE, REJECTING_PROGRAM, Web, flush, project_file};
use crate::cluster::group::Group;
use crate::support::{PASSWORD, Server, eventually, eventually_eq, example, run};

/// One listener that has delivered, and one, with markup for a name, that is blocked.
async fn busy_server() -> (Server, Web) {
    let mut server = Server::stopped();
    let web = Web::add_to(&mut server);
    server.install_program("picky", REJECTING_PROGRAM);
    server.launch().await;
    let client = server.client().await;
    let odd = r#""<img src=x> \ ""q""""#;
    client
        .run(&format!(
            "{AUDITED_TABLE}; CALL SYS.START_ASYNC_EVENT_LISTENER('audit');
             CREATE ASYNCEVENTLISTENER {odd} (LISTENERCLASS 'picky' INITPARAMS '' MANUALSTART false BATCHTIMEINTERVAL 0);
             CREATE TABLE \"<b>\" (n int PRIMARY KEY) ASYNCEVENTLISTENER ({odd});
             INSERT INTO t VALUES (1), (2), (3); INSERT INTO \"<b>\" VALUES (1)"
        ))
        .await;
    flush(&client, "audit").await;
    client.wait_for_rows("SELECT state FROM sys.queues ORDER BY state", &["blocked", "running"]).await;
    (server, web)
}

#[tokio::test]
async fn only_the_page_asks_for_a_login() {
    let mut server = Server::stopped();
    let web = Web::add_to(&mut server);
    server.launch().await;
    server.client().await.run("CREATE USER watcher PASSWORD 'a:é'").await;
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(web.get_as(path, None).await.0, 200, "{path}");
    }
    for login in [None, Some(("watcher", "wrong")), Some(("nobody", PASSWORD)), Some(("admin", ""))] {
        assert_eq!(web.get_as("/", login).await.0, 401, "{login:?}");
    }
    assert!(web.get_as("/", Some(("watcher", "a:é"))).await.1.contains("Nothing flows yet"));
    assert_eq!(web.get_as("/other", None).await.0, 404);
}

#[tokio::test]
async fn the_page_calls_for_attention_only_while_an_alert_lasts() {
    let mut server = Server::stopped();
    let web = Web::add_to(&mut server);
    server.launch().await;
    let client = server.client().await;
    client.run(&format!("{AUDITED_TABLE}; ALTER ASYNCEVENTLISTENER audit (ALERTTHRESHOLD 1)")).await;
    client.run("INSERT INTO t VALUES (1)").await;
    eventually("the alert", async || web.get("/").await.contains("1 thing needs attention")).await;
    client.run("CALL SYS.START_ASYNC_EVENT_LISTENER('audit')").await;
    eventually("its end", async || web.get("/").await.contains("All is well")).await;
}

#[tokio::test]
#[ignore = "needs curl"]
async fn with_a_certificate_the_port_speaks_only_https_and_a_silent_client_holds_up_nobody() {
    let mut server = Server::stopped().with_certificate();
    let web = Web::add_to(&mut server);
    server.launch().await;
    let _silent = tokio::net::TcpStream::connect(&web.address).await.unwrap();
    let get = |scheme: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", "--cacert"]).arg(server.path("server.crt"));
        curl.arg(format!("{scheme}://{}/readyz", web.address));
        run(curl, "")
    };
    assert_eq!(get("https").await.success(), "ready\n");
    get("http").await.failure();
}

#[tokio::test]
async fn a_member_without_a_quorum_is_healthy_but_not_ready_and_its_views_answer() {
    let mut group = Group::start(&["a", "b"]).await;
    group[0].stop().await;
    let web = Web::add_to(&mut group[0]);
    group.launch(0).await;
    let client = group[0].client().await;
    client.run(AUDITED_TABLE).await;
    group[1].kill();
    eventually_eq(async || web.get_as("/readyz", None).await.0, 503).await;
    assert_eq!(web.get("/healthz").await, "ok\n");
    assert!(web.get("/metrics").await.contains("\naftercommit_ready 0\n"));
    assert!(web.get("/").await.contains("no quorum"));
    assert_eq!(client.value("SELECT listener FROM sys.queues").await, "AUDIT");
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics_and_the_rules_that_name_them() {
    let (server, web) = busy_server().await;
    let metrics = web.get("/metrics").await;
    for line in [
        r#"aftercommit_listener_delivered_events_total{listener="AUDIT"} 3"#,
        r#"aftercommit_listener_state{listener="<IMG SRC=X> \\ \"Q\"",state="blocked"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} in {metrics}");
    }
    let promtool = |args: &[&str]| {
        let mut command = Command::new("promtool");
        command.arg("check").args(args);
        command
    };
    run(promtool(&["metrics"]), &metrics).await.success();
    let rules = project_file("docs/prometheus-alerts.yml");
    let config = server.write("prometheus.yml", example("prometheus", &[("prometheus-alerts.yml", &rules)]));
    assert!(run(promtool(&["config", config.to_str().unwrap()]), "").await.success().contains("rules found"));

    let [rules, manual] =
        [rules, project_file("docs/monitoring.md")].map(|path| std::fs::read_to_string(path).unwrap());
    let families: Vec<&str> =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    for word in rules.split([' ', '(', ')', '{', '[']).filter(|word| word.starts_with("aftercommit_")) {
        assert!(families.contains(&word), "{word} is not a metric");
    }
    for family in families {
        assert!(manual.contains(family), "the manual lacks {family}");
    }
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_browser_shows_names_and_errors_as_text_and_keeps_the_page_fresh() {
    let (server, web) = busy_server().await;
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args(["--disable-component-update", "--disable-sync", "--no-proxy-server"]);
    chromium.args(["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--enable-logging=stderr"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", server.path("browser").display()));
    chromium.args(["--virtual-time-budget=5000", "--dump-dom", &format!("http://admin:{PASSWORD}@{}/", web.address)]);
    let output = run(chromium, "").await;
    assert!(!output.stderr.contains("CONSOLE"), "{}", output.stderr);
    let page = output.success();
    for expected in
        ["&lt;IMG SRC=X&gt;", "&lt;script&gt;document.title", "public.&lt;b&gt;", "<path d=", "state blocked"]
    {
        assert!(page.contains(expected), "{expected} in {page}");
    }
    assert!(!page.contains("<img") && !page.contains("<b>"), "{page}");
    assert!(page.contains("<body class=\"fresh\">"), "it was never refreshed: {page}");
}
