use std::time::Duration;

use baton_ir::Backend;
use baton_proto::{ClusterKey, LinkError, Listener, attach, cluster::next::Route, floats};
use baton_reference::Reference;
use baton_worker::Error;

use crate::{
    coordinator::{Coordinator, PROMPT, prompt},
    model::{Model, capacity, graph},
    proxy::Proxy,
    rig::Rig,
};

/// The prompt as protobuf's varints.
const PROMPT_BYTES: [u8; 8] = [0xc9, 1, 7, 0x96, 1, 0xab, 2, 0];

/// What the first layer gives for the prompt's first token.
fn first_activations(model: Model) -> Vec<f32> {
    let graph = graph(0..1);
    let mut program = Reference::new().load(&graph, &capacity(), &(&graph, &model.tensors(&graph)[..])).unwrap();
    let span =
        baton_ir::Span { tokens: vec![PROMPT[0]], tables: vec![vec![baton_ir::PageId(0)]], ..Default::default() };
    program.run(&baton_ir::Batch { copies: vec![], spans: vec![span] }, &[]).unwrap();
    program.output(0).into()
}

/// Whether taps on a session and on a link see: a tensor and the prompt on the first, the prompt and activations on
/// the second.
async fn seen_on_the_wire(key: Option<ClusterKey>) -> [bool; 4] {
    let model = Model(1);
    let keyed = || Rig::with(|config| config.key = key.clone());
    let (first, last) = (keyed().await, keyed().await);
    let (session, link) =
        (Proxy::new(&first.address, Duration::ZERO).await, Proxy::new(&last.address, Duration::ZERO).await);
    let mut a = Coordinator::welcome(attach(&session.address, key.as_ref()).await.unwrap(), 1).await;
    let mut b = last.attach().await;
    let [head, tail] = model.halves(1, Route::Link);
    a.dial(&b.hello, &[&link.address]).await.unwrap();
    a.load(&head).await.and(b.load(&tail).await).unwrap();
    a.send_step(1, prompt());
    b.result().await;
    let activations = floats::to_bytes(&first_activations(model)[..4]);
    [session.saw(&head.tensors[2][..16]), session.saw(&PROMPT_BYTES), link.saw(&PROMPT_BYTES), link.saw(&activations)]
}

#[tokio::test]
async fn a_key_hides_tensors_tokens_and_activations() {
    assert_eq!(seen_on_the_wire(None).await, [true; 4]);
    assert_eq!(seen_on_the_wire(Some(ClusterKey::generate())).await, [false; 4]);
}

#[tokio::test]
async fn nobody_with_another_key_or_none_attaches_links_or_joins() {
    let with_key = |key: Option<ClusterKey>| Rig::with(move |config| (config.key, config.devices) = (key, vec![]));
    let member = with_key(Some(ClusterKey::generate())).await;
    let hello = member.attach().await.hello;
    let coordinator = Listener::bind("127.0.0.1:0", member.config.key.as_ref(), false).await.unwrap();
    for key in [None, Some(ClusterKey::generate())] {
        assert!(attach(&member.address, key.as_ref()).await.is_err_and(|error| error.is_key_mismatch()));
        let outsider = with_key(key).await;
        assert!(outsider.attach().await.dial(&hello, &[&member.address]).await.unwrap_err().contains("cluster key"));
        let joined = outsider.worker.join([coordinator.local_addr().to_string()]).await;
        assert!(matches!(joined, Err(Error::Link(LinkError::WrongKey { .. } | LinkError::KeyOnlyThere { .. }))));
    }
}
