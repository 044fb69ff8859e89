//! The whole server, with a listener class written in Rust: `cargo run --example embedded -- serve`, then
//!
//! ```sql
//! CREATE ASYNCEVENTLISTENER keys (LISTENERCLASS 'example.KeyPrinter' INITPARAMS 'changed:' MANUALSTART false);
//! ```

use std::process::ExitCode;

use aftercommit::listener::{Batch, Failure, Listener, Progress, Resume, async_trait};

/// Prints the operation and the key of each change.
struct KeyPrinter {
    prefix: String,
}

#[async_trait]
impl Listener for KeyPrinter {
    async fn init(&mut self) -> Result<Resume, Failure> {
        Ok(Resume::Unrecorded)
    }

    async fn process_events(&mut self, batch: Batch) -> Result<Progress, Failure> {
        for event in &batch.events {
            println!("{} {} {} {}", self.prefix, event.op().letter(), event.schema().table, event.describe_key());
        }
        Ok(Progress::Delivered)
    }
}

fn main() -> ExitCode {
    aftercommit::server::main(|classes| {
        classes.register("example.KeyPrinter", |setup| Ok(Box::new(KeyPrinter { prefix: setup.init_params.clone() })));
    })
}
