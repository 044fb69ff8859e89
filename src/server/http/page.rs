//! The status page: sources, queues and listeners as a flow, and what needs somebody's attention.
//!
//! The flow is a grid whose rows are equally high, so the lines between cards are drawn in row numbers.

use std::collections::BTreeSet;

use super::history::History;
use super::html::{Markup, bytes, chart, count, duration, html};
use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::error::Error;
use crate::event::{Micros, now};
use crate::exec::admin::joined;
use crate::exec::admin::report::{ListenerReport, SourceReport, TableReport, source_type};
use crate::sql::Name;
use crate::state::Alert;

/// The views have the rest.
const LONGEST_LIST: usize = 8;
/// Trouble that lasts is alerted every minute. What is dropped meanwhile never reports a recovery.
const ALERT_LIFETIME: Micros = 90_000_000;
/// Kinds of alert whose trouble the page reads from the state, which is more recent.
const SHOWN_BY_STATE: [&str; 5] = ["blocked", "unavailable", "no_member", "parked", "table"];

pub fn render(cluster: &Cluster, history: &History) -> String {
    let catalog = cluster.state().catalog();
    let (sources, listeners) = (SourceReport::all(cluster, &catalog), ListenerReport::all(cluster, &catalog));
    let troubles = troubles(cluster, &sources, &listeners);
    let (mood, summary) = match troubles.len() {
        0 => ("running", "All is well".to_owned()),
        1 => ("blocked", "1 thing needs attention".to_owned()),
        several => ("blocked", format!("{several} things need attention")),
    };
    let page = html!(
        r#"<!doctype html><html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>{} · aftercommit</title>
<link rel="icon" href="data:,"><link rel="stylesheet" href="status.css"><script src="status.js" defer></script></head>
<body><header><h1>aftercommit</h1><span class="muted">member {} · version {} · {} UTC</span>
<span class="lost">No answer from the server: these figures are old</span><span class="state {}">{}</span></header>
<main>{}{}{}<div class="panels">{}{}</div>{}</main></body></html>"#,
        cluster.name(),
        cluster.name(),
        env!("CARGO_PKG_VERSION"),
        time(now()),
        mood,
        summary,
        troubles.into_iter().collect::<Markup>(),
        flow(cluster, &catalog, history, &sources, &listeners),
        copies(&sources),
        members(cluster),
        stores(cluster),
        alerts(cluster),
    );
    page.0
}

fn troubles(cluster: &Cluster, sources: &[SourceReport], listeners: &[ListenerReport]) -> Vec<Markup> {
    let mut all = Vec::new();
    if !cluster.is_ready() {
        let remedy = "Writes fail, and these figures may be old. Start the members that are unreachable.";
        all.push(trouble("blocked", "This member", "It has no quorum, or is still catching up", Some(remedy)));
    }
    for member in cluster.members().iter().filter(|member| member.status == "UNREACHABLE") {
        let remedy = "Start it again, or retire it with SYS.REMOVE_MEMBER.";
        all.push(trouble("retrying", &format!("Member {}", member.name), "It is unreachable", Some(remedy)));
    }
    for source in sources {
        let subject = format!("Source {}", source.definition.name);
        let error = source.status.last_error.as_ref().filter(|_| is_troubled(source.state));
        all.extend(error.map(|error| failure(source.state, &subject, error)));
        let refused = source.status.refused_tables.iter().take(LONGEST_LIST);
        all.extend(refused.map(|(table, error)| failure("retrying", &format!("{subject}, table {table}"), error)));
    }
    for listener in listeners {
        let subject = format!("Listener {}", listener.definition.name);
        let error = listener.last_error.as_ref().filter(|_| listener.state != "running");
        all.extend(error.map(|error| failure(listener.state, &subject, error)));
        if listener.queue.parked > 0 {
            let cause = format!("Parked events: {}", count(listener.queue.parked));
            let remedy = "See SYS.FAILED_EVENTS, then call SYS.REPLAY_FAILED_EVENTS or SYS.DISCARD_FAILED_EVENTS.";
            all.push(trouble("retrying", &subject, &cause, Some(remedy)));
        }
    }
    let is_current = |alert: &Alert| !alert.resolved && now() - alert.time < ALERT_LIFETIME;
    for alert in latest_alerts(cluster).filter(is_current).filter(|alert| !SHOWN_BY_STATE.contains(&&*alert.kind)) {
        all.push(trouble("retrying", &alert.subject, &alert.message, None));
    }
    all
}

/// The last word on each kind of trouble with each subject, newest first.
fn latest_alerts(cluster: &Cluster) -> impl Iterator<Item = Alert> {
    let mut seen = BTreeSet::new();
    cluster.state().alerts().into_iter().rev().filter(move |it| seen.insert((it.subject.clone(), it.kind.clone())))
}

fn is_troubled(state: &str) -> bool {
    matches!(state, "retrying" | "blocked")
}

fn failure(state: &str, subject: &str, error: &Error) -> Markup {
    let detail = error.detail.as_ref().map_or(String::new(), |detail| format!(" ({detail})"));
    trouble(state, subject, &format!("{}{detail}", error.message), error.hint.as_deref())
}

fn trouble(state: &str, subject: &str, cause: &str, remedy: Option<&str>) -> Markup {
    let remedy = remedy.map(|remedy| html!(r#"<p class="remedy">{}</p>"#, remedy));
    html!(r#"<section class="trouble {}"><h3>{}</h3><div><p>{}</p>{}</div></section>"#, state, subject, cause, remedy)
}

fn flow(
    cluster: &Cluster,
    catalog: &Catalog,
    history: &History,
    sources: &[SourceReport],
    listeners: &[ListenerReport],
) -> Markup {
    let mut origins: Vec<(Markup, BTreeSet<&Name>)> =
        sources.iter().map(|it| (source_card(it, history), it.definition.listeners.iter().collect())).collect();
    if !catalog.tables.is_empty() {
        origins.push((hosted_card(cluster, catalog), catalog.tables.values().flat_map(|it| &it.listeners).collect()));
    }
    let rows = origins.len().max(listeners.len());
    if rows == 0 {
        return html!(
            r#"<p class="empty">Nothing flows yet. Begin with <code>CREATE ASYNCEVENTLISTENER</code>;
<code>HELP</code> lists the statements.</p>"#
        );
    }

    let mut lines = Vec::new();
    for (from, (_, fed)) in origins.iter().enumerate() {
        let fed = listeners.iter().enumerate().filter(|(_, listener)| fed.contains(&listener.definition.name));
        lines.extend(fed.map(|(to, _)| html!(r#"<path d="M0 {0}.5C.6 {0}.5 .4 {1}.5 1 {1}.5"/>"#, from, to)));
    }
    let mut origins = origins.into_iter().map(|(card, _)| card);
    let cells = (0..rows).map(|row| {
        let origin = origins.next().unwrap_or_else(|| html!("<div></div>"));
        let delivery = listeners.get(row).map(|listener| {
            let link = html!(r#"<div class="link {}"></div>"#, listener.state);
            html!("{}{}{}", queue_card(listener, history), link, listener_card(listener, history))
        });
        html!(r#"<div class="row">{}<div></div>{}</div>"#, origin, delivery)
    });
    html!(
        r#"<div class="wide"><div class="row"><h2>Sources</h2><div></div><h2>Queues</h2><div></div><h2>Listeners</h2></div>
<div class="flow">{}<div class="row lines"><svg viewBox="0 0 1 {}" preserveAspectRatio="none">{}</svg></div></div></div>"#,
        cells.collect::<Markup>(),
        rows,
        lines.into_iter().collect::<Markup>(),
    )
}

fn card(title: &str, state: Option<&str>, subtitle: &str, figures: &[(String, &str)], below: Markup) -> Markup {
    let badge = state.map(|state| html!(r#"<span class="state {0}">{0}</span>"#, state));
    let figures = figures.iter().map(|(value, label)| html!("<div><dd>{}</dd><dt>{}</dt></div>", value, label));
    html!(
        r#"<article class="{0}"><div class="title"><h3 title="{1}">{1}</h3>{2}</div>
<p class="muted" title="{3}">{3}</p><dl>{4}</dl>{5}</article>"#,
        state,
        title,
        badge,
        subtitle,
        figures.collect::<Markup>(),
        below,
    )
}

fn source_card(source: &SourceReport, history: &History) -> Markup {
    let (definition, size) = (&source.definition, |size: Option<u64>| size.map_or("–".into(), bytes));
    let figures = [
        (size(source.status.lag_bytes), "lag"),
        (size(source.status.retained_wal_bytes), "WAL retained"),
        (count(definition.tables.len() as u64), "tables"),
    ];
    let subtitle = format!("{} · {}", source_type(definition), place("on", &source.member));
    let lag = source.status.lag_bytes.map(|_| chart(&history.backlog(definition.id), "Lag", bytes));
    card(definition.name.as_str(), Some(source.state), &subtitle, &figures, lag.unwrap_or_default())
}

fn hosted_card(cluster: &Cluster, catalog: &Catalog) -> Markup {
    let figures =
        [(count(catalog.tables.len() as u64), "tables"), (bytes(cluster.state().tables().bytes()), "in memory")];
    let names = catalog.tables.keys().take(LONGEST_LIST).map(|table| html!("<li>{}</li>", table.to_string()));
    let more = catalog.tables.len().checked_sub(LONGEST_LIST).filter(|&more| more > 0);
    let list = html!("<ul>{}{}</ul>", names.collect::<Markup>(), more.map(|more| html!("<li>{} more</li>", more)));
    card("Hosted tables", None, "written by clients", &figures, list)
}

fn queue_card(listener: &ListenerReport, history: &History) -> Markup {
    let (definition, queue) = (&listener.definition, &listener.queue);
    let figures = [
        (count(queue.queued), "waiting"),
        (duration(listener.oldest_ms), "oldest"),
        (count(queue.parked), "parked"),
        (count(queue.lost), "lost"),
    ];
    let subtitle = format!("{} in memory · {} on disk", bytes(queue.memory_bytes), bytes(queue.disk_bytes));
    card(definition.name.as_str(), None, &subtitle, &figures, chart(&history.backlog(definition.id), "Depth", count))
}

fn listener_card(listener: &ListenerReport, history: &History) -> Markup {
    let (definition, rates) = (&listener.definition, history.throughput(listener.definition.id));
    let figures = [
        (count(rates.last().copied().unwrap_or_default()), "events/s"),
        (count(listener.queue.delivered), "delivered"),
        (count(listener.queue.conflated), "conflated"),
    ];
    let class = definition.class_name.rsplit_once(".callbacks.").map_or(&*definition.class_name, |(_, class)| class);
    let mut subtitle = format!("{class} · {}", place("primary", &listener.primary));
    if !listener.secondaries.is_empty() {
        subtitle += &format!(", then {}", joined(&listener.secondaries, ", "));
    }
    card(definition.name.as_str(), Some(listener.state), &subtitle, &figures, chart(&rates, "Throughput", count))
}

fn place(word: &str, member: &Option<Name>) -> String {
    member.as_ref().map_or("no member".into(), |member| format!("{word} {member}"))
}

/// Nothing, if there are no rows.
fn panel(title: &str, rows: impl Iterator<Item = Markup>) -> Option<Markup> {
    let rows: Markup = rows.map(|cells| html!("<tr>{}</tr>", cells)).collect();
    (!rows.0.is_empty()).then(|| html!(r#"<section class="panel"><h2>{}</h2><table>{}</table></section>"#, title, rows))
}

fn copies(sources: &[SourceReport]) -> Option<Markup> {
    let mut owed: Vec<&TableReport> =
        sources.iter().flat_map(|it| &it.tables).filter(|it| !it.owed_to.is_empty()).collect();
    owed.sort_by_key(|table| table.copy.is_none());
    let rows = owed.iter().take(LONGEST_LIST).map(|table| {
        let progress = table.copy.map_or("waiting".into(), |copy| {
            let left = copy.seconds_left.map_or(String::new(), |left| format!(", {} left", duration(1000 * left)));
            format!("{} of about {} rows{left}", count(copy.rows), count(copy.estimated_rows))
        });
        let (name, listeners) = (table.name.to_string(), joined(&table.owed_to, ", "));
        html!("<th>{}</th><td>for {}</td>{}<td>{}</td>", name, listeners, bar(table.percent().unwrap_or(0)), progress)
    });
    panel(&format!("Tables to copy: {}", owed.len()), rows)
}

fn bar(percent: u64) -> Markup {
    html!(r#"<td class="bar"><progress max="100" value="{}"></progress></td>"#, percent)
}

fn members(cluster: &Cluster) -> Option<Markup> {
    let rows = cluster.members().into_iter().map(|member| {
        let mood = match member.status {
            "RUNNING" => "running",
            "JOINING" => "copying",
            _ => "blocked",
        };
        html!(
            r#"<th>{}</th><td><span class="state {}">{}</span></td><td>{}</td><td>{}</td><td>{}</td>"#,
            member.name,
            mood,
            member.status.to_lowercase(),
            if member.is_leader { "leader" } else { "follower" },
            member.client_address,
            joined(&member.groups, ", "),
        )
    });
    panel("Members", rows)
}

fn stores(cluster: &Cluster) -> Option<Markup> {
    let usage = cluster.state().store_usage().into_iter();
    panel(
        "Disk stores",
        usage.map(|(name, percent)| html!("<th>{}</th>{}<td>{}% full</td>", name, bar(percent), percent)),
    )
}

fn alerts(cluster: &Cluster) -> Option<Markup> {
    let rows = latest_alerts(cluster).take(LONGEST_LIST).map(|alert| {
        html!(
            r#"<td>{}</td><th>{}</th><td><span class="state {}">{}</span></td><td class="long">{}</td>"#,
            time(alert.time),
            alert.subject,
            if alert.resolved { "running" } else { "retrying" },
            alert.kind,
            alert.message,
        )
    });
    panel("Recent alerts", rows)
}

fn time(time: Micros) -> Option<String> {
    Some(jiff::Timestamp::from_microsecond(time).ok()?.strftime("%Y-%m-%d %H:%M:%S").to_string())
}
