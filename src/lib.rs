pub mod broker;
pub mod config;
pub mod lease;
pub mod proto;
pub mod store;
