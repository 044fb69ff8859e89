//! Parameters, secrets and outbound connections.
