//! Seeded runs of the scheduler against a model of a pipeline, whose pages hold hashes in place of keys and values.

use std::collections::HashMap;

use baton_ir::{DType, Graph, GraphBuilder, StateKind, Weight};

use super::*;

const VOCABULARY: u32 = 5;
const CONTEXT: usize = 256;

fn mix(hash: u64, value: u64) -> u64 {
    (hash ^ value).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

/// The output after `tokens`, computed with no cache: like attention, it reads an entry for every position.
fn output_after(tokens: &[u32]) -> u64 {
    tokens.iter().fold(0, |read, &token| mix(read, mix(read, token.into())))
}

fn draw(output: u64) -> u32 {
    (output % u64::from(VOCABULARY)) as u32
}

struct Client {
    /// The prompt and the tokens drawn so far.
    tokens: Vec<u32>,
    /// The next position whose output should arrive.
    next: usize,
    /// The position of its last output.
    last: usize,
}

struct World {
    scheduler: Scheduler,
    limits: Limits,
    graph: Graph,
    /// Each group's memory.
    memory: Vec<Vec<u64>>,
    /// For each step in flight, the outputs of each span.
    results: VecDeque<Vec<Vec<u64>>>,
    clients: HashMap<SequenceId, Client>,
    arrivals: u64,
    rows_computed: usize,
}

impl World {
    fn new(pages: Vec<usize>, rows: usize, streams: usize, stages: usize) -> World {
        let mut g = GraphBuilder::new(&vec![StateKind::FullAttention; pages.len()]);
        let x = g.embed(&Weight { name: "table".into(), dtype: DType::F32, rows: VOCABULARY as usize, cols: 1 });
        let memory = pages.iter().map(|pages| vec![u64::MAX; pages * PAGE_TOKENS]).collect();
        let capacity = Capacity { rows, selected: streams, context: CONTEXT, pages };
        let limits = Limits { capacity, streams, stages, fixed_chunks: false };
        World {
            scheduler: Scheduler::new(limits.clone()),
            limits,
            graph: g.finish(&[x]).unwrap(),
            memory,
            results: VecDeque::new(),
            clients: HashMap::new(),
            arrivals: 0,
            rows_computed: 0,
        }
    }

    fn arrive(&mut self, tokens: Vec<u32>, wanted_from: usize, new_tokens: usize) -> SequenceId {
        self.arrivals += 1;
        let id = SequenceId(self.arrivals);
        let last = (tokens.len() - 1 + new_tokens).min(CONTEXT - 1);
        self.clients.insert(id, Client { tokens: tokens.clone(), next: wanted_from, last });
        self.scheduler.submit(id, History { tokens, wanted_from, needs_logits: true, reusable: usize::MAX });
        id
    }

    fn ask(&mut self, tokens: Vec<u32>, new_tokens: usize) -> SequenceId {
        let wanted_from = tokens.len() - 1;
        self.arrive(tokens, wanted_from, new_tokens)
    }

    fn leave(&mut self, id: SequenceId) {
        self.clients.remove(&id);
        self.scheduler.remove(id);
    }

    /// Sends steps until the pipeline is full, and returns them.
    fn fill(&mut self) -> Vec<Step> {
        let steps: Vec<Step> = std::iter::from_fn(|| self.scheduler.next_step()).collect();
        for step in &steps {
            step.batch.check(&self.graph, &self.limits.capacity, &[]).unwrap();
            for PageCopy { group, from, to } in &step.batch.copies {
                let from = from.0 as usize * PAGE_TOKENS;
                self.memory[group.0].copy_within(from..from + PAGE_TOKENS, to.0 as usize * PAGE_TOKENS);
            }
            let outputs = step.batch.spans.iter().map(|span| self.compute(span)).collect();
            self.results.push_back(outputs);
        }
        for (group, pool) in self.scheduler.cache.pools.iter().enumerate() {
            pool.audit(self.scheduler.sequences.values().filter_map(|s| Some(&s.seat.as_ref()?.tables[group])));
        }
        steps
    }

    fn compute(&mut self, span: &Span) -> Vec<u64> {
        self.rows_computed += span.tokens.len();
        let per_group = self.memory.iter_mut().zip(&span.tables).map(|(memory, table)| {
            let cell =
                |position: usize| table[position / PAGE_TOKENS].0 as usize * PAGE_TOKENS + position % PAGE_TOKENS;
            let mut read = (0..span.start).fold(0, |read, position| mix(read, memory[cell(position)]));
            let mut outputs = Vec::new();
            for (position, &token) in (span.start..).zip(&span.tokens) {
                memory[cell(position)] = mix(read, token.into());
                read = mix(read, memory[cell(position)]);
                outputs.push(read);
            }
            outputs.split_off(outputs.len() - span.selected)
        });
        let per_group: Vec<Vec<u64>> = per_group.collect();
        assert!(per_group.iter().all(|outputs| *outputs == per_group[0]), "the groups disagree");
        per_group[0].clone()
    }

    /// Delivers the oldest step's outputs, each of which must be what a run without a cache gives.
    fn complete(&mut self) {
        let Some(results) = self.results.pop_front() else { return };
        for (part, outputs) in self.scheduler.complete(Duration::from_millis(100)).into_iter().zip(results) {
            let Some(client) = self.clients.get_mut(&part.sequence) else { continue };
            for &output in &outputs {
                assert_eq!(output, output_after(&client.tokens[..=client.next]), "{:?}", part.sequence);
                client.next += 1;
            }
            if client.next > client.last {
                self.leave(part.sequence);
            } else if let Some(&output) = outputs.last().filter(|_| client.next == client.tokens.len()) {
                client.tokens.push(draw(output));
                self.scheduler.extend(part.sequence, draw(output));
            }
        }
    }

    /// Loses the pipeline with all that it holds, and replays on a new one.
    fn replace_pipeline(&mut self) {
        self.results.clear();
        self.memory.iter_mut().for_each(|memory| memory.fill(u64::MAX));
        let old = std::mem::replace(&mut self.scheduler, Scheduler::new(self.limits.clone()));
        old.into_histories().for_each(|(id, history)| self.scheduler.submit(id, history));
    }

    fn finish(&mut self) {
        while !self.clients.is_empty() {
            self.fill();
            assert!(!self.results.is_empty(), "{} clients wait, and nothing is in flight", self.clients.len());
            self.complete();
        }
    }
}

fn random_tokens(rng: &mut fastrand::Rng, length: usize) -> Vec<u32> {
    (0..length).map(|_| rng.u32(..VOCABULARY)).collect()
}

#[test]
fn under_random_traffic_every_output_is_right_and_no_page_is_lost() {
    let mut preemptions = 0;
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let pages = (0..rng.usize(1..=2)).map(|_| CONTEXT / PAGE_TOKENS + rng.usize(..12)).collect();
        let mut world = World::new(pages, rng.usize(8..100), rng.usize(1..=8), rng.usize(1..=4));
        let stems: Vec<_> = (0..3).map(|_| random_tokens(&mut rng, 150)).collect();
        for _ in 0..400 {
            match rng.u32(..200) {
                0..=8 => {
                    let (shared, own) = (rng.usize(..150), rng.usize(1..40));
                    let prompt = [&stems[rng.usize(..3)][..shared], &random_tokens(&mut rng, own)].concat();
                    let wanted_from = if rng.u32(..5) == 0 { rng.usize(..prompt.len()) } else { prompt.len() - 1 };
                    world.arrive(prompt, wanted_from, rng.usize(..90));
                }
                9..=11 => world.leave(SequenceId(rng.u64(..=world.arrivals))),
                12 => world.replace_pipeline(),
                _ => world.complete(),
            }
            world.fill();
        }
        world.finish();
        assert_eq!(world.scheduler.pages().used, 0, "seed {seed}");
        preemptions += world.scheduler.preemptions();
    }
    assert!(preemptions > 50, "the traffic must exercise preemption, and caused {preemptions}");
}

#[test]
fn a_long_request_finishes_while_short_ones_keep_arriving() {
    for stages in 1..=3 {
        let mut rng = fastrand::Rng::with_seed(7);
        let mut world = World::new(vec![10], 32, 4, stages);
        (0..4).for_each(|_| _ = world.ask(random_tokens(&mut rng, 20), 20));
        let long = world.ask(random_tokens(&mut rng, 200), 50);
        for _ in 0..400 {
            if world.clients.len() < 8 {
                world.ask(random_tokens(&mut rng, 20), 20);
            }
            world.fill();
            world.complete();
        }
        assert!(!world.clients.contains_key(&long), "starved on {stages} stages");
    }
}

#[test]
fn a_second_turn_computes_only_its_new_tokens() {
    let mut world = World::new(vec![16], 64, 4, 2);
    let first = random_tokens(&mut fastrand::Rng::with_seed(1), 101);
    world.ask(first.clone(), 0);
    world.finish();
    world.ask([first, vec![1, 2, 3]].concat(), 0);
    world.finish();
    assert_eq!(world.rows_computed, 104);
}

#[test]
fn equal_prompts_that_arrive_together_share_all_but_their_last_page() {
    let mut world = World::new(vec![16], 64, 4, 2);
    let prompt = random_tokens(&mut fastrand::Rng::with_seed(2), 200);
    (0..4).for_each(|_| _ = world.ask(prompt.clone(), 0));
    world.finish();
    assert!(world.rows_computed < 200 + 3 * PAGE_TOKENS, "{} rows", world.rows_computed);
}

#[test]
fn a_cancelled_prompt_stays_cached() {
    let mut world = World::new(vec![16], 64, 4, 1);
    let prompt = random_tokens(&mut fastrand::Rng::with_seed(3), 200);
    let id = world.ask(prompt.clone(), 0);
    world.fill();
    world.complete();
    world.leave(id);
    assert_eq!((world.scheduler.pages().used, world.scheduler.cached_prefix(&prompt)), (0, 64));
}

#[test]
fn streams_form_one_group_for_each_stage() {
    let mut world = World::new(vec![16], 64, 8, 2);
    (0..8).for_each(|token| _ = world.ask(vec![token % VOCABULARY], 10));
    for _ in 0..10 {
        assert!(world.fill().iter().all(|step| step.batch.rows() == 4));
        assert_eq!(world.results.len(), 2);
        world.complete();
    }
}

#[test]
fn a_stream_is_in_every_step_while_a_prompt_is_read() {
    let mut world = World::new(vec![16], 128, 2, 1);
    let stream = world.ask(vec![1], 100);
    let prompt = world.ask(random_tokens(&mut fastrand::Rng::with_seed(4), 250), 0);
    let mut steps = 0;
    while world.clients.contains_key(&prompt) {
        assert!(world.fill()[0].sequences.contains(&stream));
        world.complete();
        steps += 1;
    }
    assert!(steps > 2, "the prompt must go in smaller chunks than the capacity allows");
}
