//! `ackgate::run`, as a program that embeds the gateway uses it.

use std::{env, time::Duration};

use ackgate::{
    Listeners,
    config::{Config, Inputs},
};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::Handle,
    time::{interval, timeout},
};

#[tokio::test]
async fn it_leaves_no_task_behind() {
    // Bound but not listening, so the gateway keeps dialling a broker that refuses.
    let broker = TcpSocket::new_v4().unwrap();
    broker.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let variables = [
        ("ACKGATE_AMQP_URL", format!("amqp://{}", broker.local_addr().unwrap())),
        ("ACKGATE_REDIS_URL", env::var("ACKGATE_TEST_REDIS_URL").expect("run ./dev test")),
    ];
    let variables = variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    let config = Config::load(Inputs { variables, ..Inputs::default() }).unwrap();
    let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let listeners = Listeners { grpc: bind().await, http: bind().await };
    let mut probe = TcpStream::connect(listeners.http.local_addr().unwrap()).await.unwrap();
    let serving = async move {
        probe.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await.unwrap();
        probe.readable().await.unwrap();
    };

    ackgate::run(config, listeners, serving).await.unwrap();

    let all_ended = async {
        let mut looks = interval(Duration::from_millis(10));
        while Handle::current().metrics().num_alive_tasks() > 0 {
            looks.tick().await;
        }
    };
    timeout(Duration::from_secs(30), all_ended).await.expect("tasks still run");
}
