//! Runs the WebSocket client through the cases of an Autobahn server: `autobahn URL`.

use zerohttp::websocket::Settings;
use zerohttp::{Client, Request, Response, Result};

async fn echo(client: &Client, url: &str) -> Result {
    let (settings, mut request) =
        (Settings::new().compress(true).max_message_size(16 << 20), Request::new());
    request.set_uri(url)?;
    let mut socket = client.websocket_with(&settings, &mut request, &mut Response::new()).await?;
    while let Some(message) = socket.recv().await? {
        socket.send(message).await?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let Some(url) = std::env::args().find(|arg| arg.starts_with("ws://")) else {
        println!("skipped, since it needs the URL of an Autobahn server");
        return Ok(());
    };
    let client = Client::new();
    let count = client.websocket(format!("{url}/getCaseCount")).await?.recv().await?;
    let count: u32 = count.as_ref().and_then(|it| it.text()).ok_or("no count of cases")?.parse()?;
    for case in 1..=count {
        // Many cases have to fail. The server's report says whether they did so rightly.
        _ = echo(&client, &format!("{url}/runCase?case={case}&agent=zerohttp")).await;
    }
    echo(&client, &format!("{url}/updateReports?agent=zerohttp")).await
}
