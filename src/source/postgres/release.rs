//! The server's release, and the faults of its decoding that capture has to allow for.

use tokio_postgres::Client;

use crate::error::Result;

#[derive(Clone, Copy)]
pub struct Release {
    pub major: i32,
    minor: i32,
}

impl Release {
    pub async fn of(client: &Client) -> Result<Release> {
        let row = client.query_typed_one("SELECT current_setting('server_version_num')::int", &[]).await?;
        Ok(Release::numbered(row.get(0)))
    }

    /// From `server_version_num`.
    pub fn numbered(number: i32) -> Release {
        Release { major: number / 10_000, minor: number % 10_000 }
    }

    /// Whether an old row has NULL in place of the default of a column that was added after the row was written.
    pub fn loses_defaults(self, partitioned: bool) -> bool {
        matches!((self.major, self.minor), (15, ..6) | (16, ..2)) || (self.major == 14 && partitioned)
    }

    /// Whether a table may stay out of the stream if a transaction is writing to it as it is published.
    pub fn overlooks_busy_tables(self) -> bool {
        matches!((self.major, self.minor), (14, ..18) | (15, ..13) | (16, ..9) | (17, ..5))
    }
}
