//! What a step asks of the runtime.

use std::thread;

use baton_gpu::{Repeating, Workload};
use baton_ir::{Backend, Batch, Capacity, DType, Graph, GraphBuilder, Readback, Span, Weight};

use super::{open, stand_in};
use crate::Hip;

fn count(hip: &Hip, what: &str) -> usize {
    stand_in::<extern "C" fn(i32) -> usize>(what)(hip.driver.gpu.adapter.index as i32)
}

/// An embedding, a norm and the logits.
fn head(vocabulary: usize) -> Graph {
    let table = Weight { name: "table".into(), dtype: DType::Q8_0, rows: vocabulary, cols: 32 };
    let mut g = GraphBuilder::new(&[]);
    let x = g.embed(&table);
    let hidden = g.rms_norm(x, &Weight { name: "norm".into(), dtype: DType::F32, rows: 1, cols: 32 }, 1e-6);
    let selected = g.select_rows(hidden);
    let logits = g.matmul(selected, &table, None);
    g.finish(&[hidden, logits]).unwrap()
}

fn token(token: u32) -> Batch {
    Batch { copies: vec![], spans: vec![Span { tokens: vec![token], selected: 1, ..Span::default() }] }
}

const ONE_ROW: Capacity = Capacity { rows: 1, selected: 1, context: 1, pages: Vec::new() };

#[test]
#[ignore = "needs the stand-in HIP runtime"]
fn a_token_takes_one_submit_and_reads_back_under_16_kb() {
    let (hip, graph) = (open("gfx1100", "8192").unwrap(), head(151_936));
    let mut program = hip.load(&graph, &ONE_ROW, &Repeating(&graph)).unwrap();
    let counts = || ["hipStandInSubmits", "hipStandInReadBack"].map(|what| count(&hip, what));
    let before = counts();
    program.submit(&token(7), &[], Readback::Candidates).unwrap();
    assert_eq!(program.candidates(0, &mut Vec::new()), None, "it has waited by itself");
    program.wait().unwrap();
    assert!(program.candidates(0, &mut Vec::new()).is_some());
    assert_eq!(counts(), [before[0] + 1, before[1] + 8192]);

    let mut layers = Workload { layers: 3, ..Workload::TINY }.warm_up(&hip, 1).unwrap();
    let before = counts();
    layers.run(&Workload::TINY.batch(1), &[]).unwrap();
    assert_eq!(counts()[0], before[0] + 1);
}

/// Each round loads a program, so its step is captured anew.
#[test]
#[ignore = "needs the stand-in HIP runtime"]
fn two_cards_capture_and_run_at_once_with_equal_results() {
    let graph = head(32);
    let logits = |hip: &Hip, round: u32| {
        let mut program = hip.load(&graph, &ONE_ROW, &Repeating(&graph)).unwrap();
        program.run(&token(round % 32), &[]).unwrap();
        program.output(1).to_vec()
    };
    let cards = [open("gfx1100", "8192").unwrap(), open("gfx1100", "8192").unwrap()];
    let expected: Vec<_> = (0..32).map(|round| logits(&cards[0], round)).collect();
    thread::scope(|scope| {
        for hip in &cards {
            scope.spawn(|| {
                (0..1000).for_each(|round| assert_eq!(logits(hip, round), expected[round as usize % 32], "{round}"))
            });
        }
    });
}
