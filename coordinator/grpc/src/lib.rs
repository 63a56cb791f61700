//! The public gRPC API.
//!
//! Internal to Baton: nothing here is a stable interface.

pub struct Options {
    pub api_key: Option<String>,
}

/// Has no service yet.
pub async fn serve(
    _: tokio::net::TcpListener,
    _: baton_engine::Engine,
    _: Options,
    end: impl Future<Output = ()>,
) -> std::io::Result<()> {
    end.await;
    Ok(())
}
