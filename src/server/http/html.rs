//! Markup in which users' text stays text, and the figures and charts of the status page.

use std::fmt::{self, Display};

use super::history::SAMPLES;
use crate::exec::admin::joined;
use crate::sql::Name;

/// Made only by [`html!`], which escapes every argument that is not markup already.
#[derive(Default)]
pub struct Markup(pub(super) String);

pub trait Content {
    fn markup(&self) -> String;
}

impl Content for Markup {
    fn markup(&self) -> String {
        self.0.clone()
    }
}

macro_rules! as_text {
    ($($type:ty),*) => {
        $(impl Content for $type {
            fn markup(&self) -> String {
                Escaped(&self.to_string()).to_string()
            }
        })*
    };
}

as_text!(str, String, Name, u64, usize);

impl<T: Content + ?Sized> Content for &T {
    fn markup(&self) -> String {
        T::markup(self)
    }
}

impl<T: Content> Content for Option<T> {
    fn markup(&self) -> String {
        self.as_ref().map(T::markup).unwrap_or_default()
    }
}

impl FromIterator<Markup> for Markup {
    fn from_iter<I: IntoIterator<Item = Markup>>(parts: I) -> Markup {
        Markup(parts.into_iter().map(|part| part.0).collect())
    }
}

struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            _ => character.fmt(f),
        })
    }
}

/// As `format!`. The template goes through `concat!`, so that it cannot capture a variable unescaped.
macro_rules! html {
    ($template:literal $(, $value:expr)* $(,)?) => {
        $crate::server::http::html::Markup(
            format!(concat!($template) $(, $crate::server::http::html::Content::markup(&$value))*)
        )
    };
}

pub(super) use html;

/// Such as `1,204` or `3.5 M`.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        1000..1_000_000 => format!("{},{:03}", number / 1000, number % 1000),
        _ => format!("{:.1} M", number as f64 / 1e6),
    }
}

pub fn bytes(number: u64) -> String {
    let power = (number.max(1).ilog2() / 10).min(4);
    let (scaled, unit) = (number as f64 / 1024f64.powi(power as i32), ["B", "kB", "MB", "GB", "TB"][power as usize]);
    format!("{scaled:.*} {unit}", usize::from(power > 0 && scaled < 10.0))
}

pub fn duration(ms: u64) -> String {
    match ms / 1000 {
        0 => format!("{ms} ms"),
        seconds @ 1..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

/// The newest value is at the right edge. The width stands for a minute at first, and for more as history grows.
pub fn chart(values: &[u64], label: &str, unit: fn(u64) -> String) -> Markup {
    let (peak, width) = (values.iter().copied().max().unwrap_or_default(), values.len().clamp(60, SAMPLES));
    let first = width + 1 - values.len().max(1);
    let height = |value: u64| 39.0 - 37.0 * value as f64 / peak.max(1) as f64;
    let points = joined((first..).zip(values).map(|(x, &value)| format!("{x},{:.1}", height(value))), " ");
    html!(
        r#"<figure><svg viewBox="1 0 {} 40" preserveAspectRatio="none" role="img" aria-label="{}">
<polygon points="{},40 {} {},40"/><polyline points="{}"/></svg>
<figcaption><span>{}, last {}</span><span>peak {}</span></figcaption></figure>"#,
        width - 1,
        label,
        first,
        points,
        width,
        points,
        label,
        duration(1000 * width as u64),
        unit(peak),
    )
}
