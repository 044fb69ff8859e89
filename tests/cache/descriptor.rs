//! eXtreme Scale's XML descriptor.

use super::*;

const DESCRIPTOR: &str = include_str!("descriptor.xml");

/// `app Sesame`, as WebSphere's password encoder leaves it.
const SECURITY: &str =
    "securityEnabled=true\r\ncredentialGeneratorProps={xor}Pi8vfww6LD4yOg==\r\nloginType=default\r\n";

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_descriptor_sends_each_table_to_its_domain_and_map() {
    let (east, west) =
        tokio::join!(Redis::start(&["--user", "app", "on", ">Sesame", "~*", "+@all"]), Redis::start(&[]));
    let server = Server::stopped().with_env("EAST", &format!("127.0.0.1:{}", east.port));
    let server = server.with_env("WEST", &format!("127.0.0.1:{}", west.port)).started().await;
    server.write("listeners/exit.xml", format!("\u{feff}\r\n{}", DESCRIPTOR.replace('\n', " \r\n")));
    server.write("config/east.properties", SECURITY);
    let admin = server.client().await;
    admin.run(&create_cache("descriptor=exit.xml", "")).await;
    let notices = format!("{:?}", admin.take_notices());
    assert!(notices.contains("ignored: className, clientPropertyFile, methodAccess"), "{notices}");
    assert!(east.call::<String>(&["CLIENT", "LIST"]).contains("user=app"));
    admin
        .run(
            "CREATE TABLE customer (customer_id int PRIMARY KEY, full_name text, ssn text) ASYNCEVENTLISTENER (cache);
             CREATE TABLE stock (id int PRIMARY KEY, n int) ASYNCEVENTLISTENER (cache);
             CREATE TABLE unmapped (id int PRIMARY KEY) ASYNCEVENTLISTENER (cache);
             MAPPINGS FOR cache SOURCE 'public.stock' MAP StockMap",
        )
        .await;
    admin
        .run(
            "INSERT INTO customer VALUES (7, 'Ada', '123'); INSERT INTO unmapped VALUES (1);
             INSERT INTO stock VALUES (1, 5), (2, 5); UPDATE stock SET n = 4 WHERE id = 2",
        )
        .await;
    admin.run(FLUSH).await;
    assert_eq!(east.entries(), [r#"Shop:Customer:7 {"id":7,"fullName":"Ada"}"#]);
    assert_eq!(west.entries(), [r#"Depot:StockMap:2 {"id":2,"n":4}"#]);

    let columns = "(customer_id int PRIMARY KEY, full_name text, ssn text) ASYNCEVENTLISTENER (cache)";
    admin.run(&format!("CREATE SCHEMA old; CREATE TABLE old.customer {columns}; CREATE TABLE client {columns}")).await;
    admin.run("MAPPINGS FOR cache SOURCE 'client' MAP 'Shop:Customer'").await;
    admin.run("INSERT INTO client VALUES (8, 'Bo', '456'); INSERT INTO old.customer VALUES (7, 'Cy', '789')").await;
    admin.wait_for_rows("SELECT state FROM sys.queues", &["blocked"]).await;
    assert!(admin.value("SELECT last_error FROM sys.queues").await.contains("public.customer and old.customer"));
    admin.run("MAPPINGS FOR cache SOURCE 'old.customer' MAP StockMap").await;
    admin.run(FLUSH).await;
    let expected = [r#"Shop:Customer:7 {"id":7,"fullName":"Ada"}"#, r#"Shop:Customer:8 {"id":8,"fullName":"Bo"}"#];
    assert_eq!(east.entries(), expected);
}

#[tokio::test]
async fn a_faulty_descriptor_is_refused_with_its_line() {
    let server = Server::stopped().with_env("EAST", "127.0.0.1:1").with_env("WEST", "127.0.0.1:1").started().await;
    server.write("config/east.properties", SECURITY);
    let admin = server.client().await;
    let create = "CREATE ASYNCEVENTLISTENER c (LISTENERCLASS 'CacheSynchronizer' INITPARAMS 'descriptor=exit.xml')";
    for (right, wrong, cause) in [
        (r#"domainRef="west""#, r#"domainRef="north""#, "line 21: domainRef \"north\" names no domain"),
        (r#"name="west""#, r#"name="east""#, "line 10: there are two domains named \"east\""),
        ("REFRESH", "PULL", "line 21: attribute \"mode\" must be PUSH, INVALIDATE or REFRESH"),
        ("convertToUpsert", "convertUpsert", "line 13: <tableMapping> has no attribute \"convertUpsert\""),
        (r#"objectGridName="Shop""#, "", "line 13: <tableMapping> needs the attribute \"objectGridName\""),
        ("<keyMetaData/>", "<keyData/>", "line 22: unexpected element <keyData>"),
        ("StockMap", "customer", "two mappings for the map"),
        ("T20;", "20;", "such as T20;C250"),
        ("${WEST}", "${NORTH}", "NORTH is not set"),
        ("east.properties", "none.properties", "none.properties: No such file"),
        ("</domains>", "", "malformed XML"),
    ] {
        server.write("exit.xml", DESCRIPTOR.replace(right, wrong));
        let error = admin.error(create).await;
        assert!(error.message.contains(cause), "{error:?}");
    }
}
