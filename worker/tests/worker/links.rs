use std::time::Duration;

use baton_ir::{GraphBuilder, StateKind};
use baton_proto::{
    cluster::{Frame, StageId, Step, Wire, from_worker::Kind as Heard, next::Route, to_worker::Kind as Told},
    floats,
};
use tokio::net::TcpListener;

use crate::{
    coordinator::{Coordinator, PROMPT, prompt, span, values},
    model::{LINK, Model},
    proxy::Proxy,
    rig::Rig,
};

const MODEL: Model = Model(1);

async fn assert_runs_split(first: &mut Coordinator, last: &mut Coordinator, epoch: u64, route: Route) {
    let [head, tail] = MODEL.halves(epoch, route);
    let loads = tokio::join!(first.load(&head), last.load(&tail));
    loads.0.and(loads.1).unwrap();
    first.send_step(epoch, prompt());
    if route == Route::Relay {
        let Heard::Relay(frame) = first.next().await else { panic!("no frame") };
        last.tell(Told::Frame(frame));
    }
    let result = last.result().await;
    assert!(values(&result, 0) == MODEL.expected(&PROMPT).1 && result.busy_micros.len() == 2);
}

#[tokio::test]
async fn frames_go_both_ways_on_a_link_or_through_the_coordinator() {
    let rigs = [Rig::new().await, Rig::new().await];
    let (mut a, mut b) = (rigs[0].attach().await, rigs[1].attach().await);
    // The link must end in the session of the dialler's coordinator, not in the newest.
    let _other = rigs[1].attach_as(2).await;
    assert_eq!(b.hello.addresses, [rigs[1].address.clone()]);
    let dialled = a.dial(&b.hello, &[&rigs[1].address]).await.unwrap();
    assert!(dialled.latency_seconds > 0.0 && dialled.bytes_per_second > 0.0 && dialled.bytes_per_second.is_finite());
    assert_runs_split(&mut a, &mut b, 1, Route::Link).await;
    assert_runs_split(&mut b, &mut a, 2, Route::Link).await;
    assert_runs_split(&mut a, &mut b, 3, Route::Relay).await;
}

#[tokio::test]
async fn a_dial_passes_over_dead_ends_strangers_and_detours() {
    let rigs = [Rig::without_devices().await, Rig::without_devices().await, Rig::without_devices().await];
    let (mut a, b) = (rigs[0].attach().await, rigs[1].attach().await);
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (direct, stranger, silent) = (&rigs[1].address, &rigs[2].address, silent.local_addr().unwrap().to_string());
    let detour = Proxy::new(direct, Duration::from_millis(25)).await;
    assert_eq!(&a.dial(&b.hello, &[&silent, stranger, &detour.address, direct]).await.unwrap().address, direct);
    assert_eq!(a.dial(&b.hello, &[stranger]).await, Err(format!("{stranger} is another worker")));
}

#[tokio::test]
async fn both_ends_report_a_cut_link_and_a_link_ends_with_its_session() {
    let rigs = [Rig::without_devices().await, Rig::without_devices().await];
    let (mut a, mut b) = (rigs[0].attach().await, rigs[1].attach().await);
    let assert_lost = async |end: &mut Coordinator| {
        assert!(matches!(end.next().await, Heard::LinkLost(lost) if lost.link == LINK));
    };
    let cable = Proxy::new(&rigs[1].address, Duration::ZERO).await;
    a.dial(&b.hello, &[&cable.address]).await.unwrap();
    drop(cable);
    assert_lost(&mut a).await;
    assert_lost(&mut b).await;

    a.dial(&b.hello, &[&rigs[1].address]).await.unwrap();
    drop(b);
    assert_lost(&mut a).await;
}

#[tokio::test]
async fn a_frame_over_4_mib_crosses_a_session_and_a_link() {
    const WIDTH: usize = 40_000;
    let mut g = GraphBuilder::new(&[StateKind::FullAttention]);
    let x = g.input(WIDTH);
    let doubled = g.add(x, x);
    let doubling = g.finish(&[doubled]).unwrap();

    let rigs = [Rig::new().await, Rig::new().await];
    let (mut a, mut b) = (rigs[0].attach().await, rigs[1].attach().await);
    a.dial(&b.hello, &[&rigs[1].address]).await.unwrap();
    a.load(&MODEL.stage(1, 0, &doubling, Route::Link)).await.unwrap();
    b.load(&MODEL.stage(1, 1, &doubling, Route::Relay)).await.unwrap();
    let counting = |by: usize| floats::to_bytes(&(0..32 * WIDTH).map(|index| (by * index) as f32).collect::<Vec<_>>());
    a.tell(Told::Frame(Frame {
        to: Some(StageId { epoch: 1, index: 0 }),
        step: Some(Step { spans: vec![span(&[0; 32], 0, None)], ..Step::default() }),
        activations: vec![counting(1)],
        wire: Wire::F32.into(),
        ..Frame::default()
    }));
    let Heard::Relay(frame) = b.next().await else { panic!("no frame") };
    assert!(frame.activations[0].len() > 4 << 20 && frame.activations == [counting(4)]);
}
