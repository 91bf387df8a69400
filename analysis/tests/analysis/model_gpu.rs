//! Containment, against a model GPU that runs work in any order that the specification allows.
//!
//! The model is a graph of shader stages, barriers and marker writes. It shares no code with the
//! analysis: it orders single stages where the analysis reasons about kinds of work.

use crashtrace_dump::*;
use fastrand::Rng;

use crate::synthetic::*;

const GRAPHICS: [u64; 3] = [VERTEX, FRAGMENT, COLOR];
const MASKS: [u64; 9] = [
    TOP, VERTEX, FRAGMENT, COLOR, COMPUTE, COMPUTE, TRANSFER, BOTTOM, ALL,
];
const EVERY_STAGE: u64 = VERTEX | FRAGMENT | COLOR | COMPUTE | TRANSFER;

/// With the logically earlier stages.
fn first_scope(mask: u64) -> u64 {
    let graphics = (0..3).filter(|at| GRAPHICS[*at..].iter().any(|it| mask & it != 0));
    let named = graphics.fold(mask & EVERY_STAGE, |all, at| all | GRAPHICS[at]);
    if mask & (BOTTOM | ALL) != 0 {
        EVERY_STAGE
    } else {
        named
    }
}

/// With the logically later stages.
fn second_scope(mask: u64) -> u64 {
    let graphics = (0..3).filter(|at| GRAPHICS[..=*at].iter().any(|it| mask & it != 0));
    let named = graphics.fold(mask & EVERY_STAGE, |all, at| all | GRAPHICS[at]);
    if mask & (TOP | ALL) != 0 {
        EVERY_STAGE
    } else {
        named
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Policy {
    Portable,
    Draining,
    Vendor,
    Exact,
    Sync,
    FrontEnd,
}

#[derive(Clone, Copy)]
enum Kind {
    Stage { stage: u64, tag: usize },
    Barrier { holds: u64 },
    Marker { buffer: usize, index: usize },
}

struct Node {
    kind: Kind,
    after: Vec<usize>,
}

struct Model {
    policy: Policy,
    nodes: Vec<Node>,
    buffers: Vec<Commands>,
    /// The last top-of-pipe marker: nothing later starts before it.
    front_end: Option<usize>,
}

impl Model {
    fn record(&mut self, change: impl FnOnce(Commands) -> Commands) {
        let last = self.buffers.last_mut().unwrap();
        *last = change(std::mem::take(last));
    }

    fn add(&mut self, kind: Kind, mut after: Vec<usize>) -> usize {
        after.extend(self.front_end);
        self.nodes.push(Node { kind, after });
        self.nodes.len() - 1
    }

    /// The earlier stages in `scope` if `with_work`, and the barriers that hold `scope` back.
    fn earlier(&self, scope: u64, with_work: bool) -> Vec<usize> {
        let is_awaited = |at: &usize| match self.nodes[*at].kind {
            Kind::Stage { stage, .. } => with_work && stage & scope != 0,
            Kind::Barrier { holds } => holds & scope != 0,
            Kind::Marker { .. } => false,
        };
        (0..self.nodes.len()).filter(is_awaited).collect()
    }

    fn marker(&mut self, stages: Option<u64>, serialises: bool, after: Vec<usize>) -> usize {
        let buffer = self.buffers.len() - 1;
        let index = self.buffers[buffer].0.markers.len();
        self.record(|it| it.marker(stages, serialises, NotReached));
        self.add(Kind::Marker { buffer, index }, after)
    }

    fn bottom_marker_under(&mut self, policies: &[Policy]) {
        if policies.contains(&self.policy) {
            let serialises = self.policy == Policy::Sync;
            let marker = self.marker(Some(BOTTOM), serialises, self.earlier(EVERY_STAGE, true));
            if serialises {
                self.add(Kind::Barrier { holds: EVERY_STAGE }, vec![marker]);
            }
        }
    }

    fn barrier(&mut self, source: u64, destination: u64) {
        self.bottom_marker_under(&[Policy::Vendor]);
        self.record(|it| it.barrier(source, destination));
        let (awaits, holds) = match self.policy {
            Policy::Draining => (EVERY_STAGE, EVERY_STAGE),
            Policy::Portable => (first_scope(source), second_scope(destination) | TRANSFER),
            _ => (first_scope(source), second_scope(destination)),
        };
        let barrier = self.add(Kind::Barrier { holds }, self.earlier(awaits, true));
        if matches!(self.policy, Policy::Portable | Policy::Draining) {
            self.marker(Some(source), false, vec![barrier]);
        }
    }

    fn action(&mut self, stages: &[u64], record: fn(Commands, &str) -> Commands) {
        if self.policy == Policy::FrontEnd && stages.len() == 1 {
            self.front_end = Some(self.marker(None, false, self.earlier(stages[0], false)));
        }
        let tag = self.nodes.len();
        self.record(|it| record(it, &tag.to_string()));
        let mut previous = None;
        for &stage in stages {
            let mut after = self.earlier(stage, false);
            after.extend(previous);
            previous = Some(self.add(Kind::Stage { stage, tag }, after));
        }
    }

    fn pass(&mut self, draws: usize) {
        self.bottom_marker_under(&[Policy::Vendor]);
        self.record(|it| it.begin_pass(&[]));
        for _ in 0..draws {
            self.bottom_marker_under(&[Policy::FrontEnd, Policy::Exact]);
            self.action(&[VERTEX, FRAGMENT], Commands::draw);
        }
        self.record(Commands::end_pass);
        self.bottom_marker_under(&[
            Policy::Vendor,
            Policy::FrontEnd,
            Policy::Exact,
            Policy::Sync,
        ]);
    }

    /// With `is_fenced`, barriers on each side of every action cover it.
    fn random(rng: &mut Rng, policy: Policy, is_fenced: bool) -> Self {
        let mut model = Self {
            policy,
            nodes: Vec::new(),
            buffers: vec![commands()],
            front_end: None,
        };
        let mask = |rng: &mut Rng| {
            (0..rng.usize(1..3)).fold(0, |mask, _| mask | MASKS[rng.usize(..MASKS.len())])
        };
        for step in 0..rng.usize(1..24) {
            match rng.u8(..if step == 0 || is_fenced { 4 } else { 8 }) {
                0 | 1 => model.action(&[COMPUTE], Commands::dispatch),
                2 => model.action(&[TRANSFER], Commands::copy),
                3 => model.pass(if is_fenced { 1 } else { rng.usize(1..4) }),
                _ => model.barrier(mask(rng), mask(rng)),
            }
            model.bottom_marker_under(&[Policy::Exact, Policy::Sync]);
            if rng.u8(..6) == 0 {
                model.bottom_marker_under(&[Policy::Vendor]);
                model.buffers.push(commands());
            }
            if is_fenced {
                model.barrier(COMPUTE | TRANSFER | COLOR, COMPUTE | TRANSFER | VERTEX);
            }
        }
        model
    }

    /// What has finished while `culprit` runs. In a stall, that is all that can.
    fn finished(&self, rng: &mut Rng, culprit: usize, is_stall: bool) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        for at in (0..=culprit).rev() {
            if at == culprit || needed[at] {
                self.nodes[at]
                    .after
                    .iter()
                    .for_each(|it| needed[*it] = true);
            }
        }
        let mut done: Vec<bool> = Vec::new();
        for (at, node) in self.nodes.iter().enumerate() {
            let has_had_time =
                is_stall || needed[at] || !matches!(node.kind, Kind::Stage { .. }) || rng.bool();
            done.push(at != culprit && has_had_time && node.after.iter().all(|it| done[*it]));
        }
        if self.policy == Policy::Portable && !is_stall {
            // A fill races with the work behind its barrier, and wins by the time any of it is over.
            let is_over =
                |at: &usize| done[*at] && matches!(self.nodes[*at].kind, Kind::Stage { .. });
            let last_work = (0..done.len()).rfind(is_over).unwrap_or(0);
            done[rng.usize(last_work..=self.nodes.len())..].fill(false);
        }
        done
    }

    /// The snapshot with a random culprit, and that culprit's tag.
    fn crash(mut self, rng: &mut Rng, trigger: Trigger) -> (Synthetic, String) {
        let stages = self
            .nodes
            .iter()
            .enumerate()
            .filter_map(|(at, node)| match node.kind {
                Kind::Stage { tag, .. } => Some((at, tag)),
                _ => None,
            });
        let (culprit, tag) = rng.choice(stages.collect::<Vec<_>>()).unwrap();
        let done = self.finished(rng, culprit, trigger == Trigger::Watchdog);
        for (node, is_done) in self.nodes.iter().zip(done) {
            if let (Kind::Marker { buffer, index }, true) = (node.kind, is_done) {
                self.buffers[buffer].0.markers[index].state = Reached;
            }
        }
        let mut it = snapshot(trigger);
        for buffer in self.buffers {
            it.submit(if rng.bool() {
                buffer
            } else {
                commands().execute(buffer)
            });
        }
        match self.policy {
            Policy::Portable => it.queues[0].backend = MarkerBackend::Portable,
            Policy::Draining => it.device.barrier_behaviour = BarrierBehaviour::DrainsEverything,
            Policy::FrontEnd => it.device.barrier_behaviour = BarrierBehaviour::StopsFrontEnd,
            _ => {}
        }
        (it, tag.to_string())
    }
}

fn for_each_crash(
    seeds: u64,
    is_fenced: bool,
    check: impl Fn(&[String], &String, Policy, Trigger) -> bool,
) {
    use Policy::*;
    for seed in 0..seeds {
        for policy in [Portable, Draining, Vendor, Exact, Sync, FrontEnd] {
            for trigger in [Trigger::DeviceLost, Trigger::Watchdog] {
                let mut rng = Rng::with_seed(seed);
                let (it, culprit) =
                    Model::random(&mut rng, policy, is_fenced).crash(&mut rng, trigger);
                let suspects = it.suspects();
                assert!(
                    check(&suspects, &culprit, policy, trigger),
                    "seed {seed}, {policy:?}, {trigger:?}: {culprit} and {suspects:?}"
                );
            }
        }
    }
}

#[test]
fn the_suspects_always_contain_the_culprit() {
    for_each_crash(600, false, |suspects, culprit, _, _| {
        suspects.contains(culprit)
    });
}

#[test]
fn between_covering_barriers_the_culprit_is_the_only_suspect() {
    for_each_crash(200, true, |suspects, culprit, policy, trigger| {
        let fill_may_race = policy == Policy::Portable && trigger == Trigger::DeviceLost;
        suspects.contains(culprit) && suspects.len() <= 1 + usize::from(fill_may_race)
    });
}
