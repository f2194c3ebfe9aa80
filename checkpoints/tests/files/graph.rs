use proptest::prelude::*;
use shiftwork_checkpoints::graph::{Graph, GraphError, Held, Node, overlap};

use crate::seeded;

#[derive(Clone, Debug)]
struct Spec {
    id: String,
    depends_on: Vec<String>,
    priority: i64,
    touches: Vec<String>,
    finished: bool,
}

fn specs() -> impl Strategy<Value = Vec<Spec>> {
    let touches = prop::collection::vec(
        prop::sample::select(&["a.rs", "b.rs", "s/x.rs", "s/y.md", "s", "s/*.rs"][..]),
        0..3,
    );
    let spec = (
        prop::collection::vec(0..40usize, 0..3),
        -1..2i64,
        touches,
        prop::bool::weighted(0.2),
    );
    (prop::collection::vec(spec, 0..12), any::<bool>()).prop_map(|(specs, may_loop)| {
        let count = specs.len();
        let spec =
            |(n, (edges, priority, touches, finished)): (usize, (Vec<usize>, _, Vec<&str>, _))| {
                Spec {
                    id: n.to_string(),
                    depends_on: edges
                        .iter()
                        .filter(|to| **to < if may_loop { count } else { n })
                        .map(usize::to_string)
                        .collect(),
                    priority,
                    touches: touches.into_iter().map(String::from).collect(),
                    finished,
                }
            };
        specs.into_iter().enumerate().map(spec).collect()
    })
}

fn node(spec: &Spec) -> Node<'_> {
    let Spec {
        id,
        depends_on,
        priority,
        touches,
        finished,
    } = spec;
    Node {
        id,
        depends_on,
        priority: *priority,
        touches: Some(touches),
        finished: *finished,
    }
}

type Batches<'a> = Vec<Vec<&'a str>>;

/// The definition, followed to the letter. Fails with the cycle.
fn slow_plan(specs: &[Spec]) -> Result<(Batches<'_>, Vec<Held<'_>>), Vec<String>> {
    let mut left: Vec<_> = specs.iter().filter(|spec| !spec.finished).collect();
    let (mut batches, mut held) = (Vec::new(), Vec::new());
    while !left.is_empty() {
        let waits_for = |spec: &Spec| {
            spec.depends_on
                .iter()
                .find_map(|id| left.iter().copied().find(|other| other.id == *id))
        };
        let mut ready: Vec<_> = left
            .iter()
            .copied()
            .filter(|spec| waits_for(spec).is_none())
            .collect();
        if ready.is_empty() {
            let walk = std::iter::successors(Some(left[0]), |spec| waits_for(spec));
            let ids: Vec<_> = walk
                .take(left.len() + 1)
                .map(|spec| spec.id.clone())
                .collect();
            let end = (0..).find(|&end| ids[..end].contains(&ids[end])).unwrap();
            return Err(ids[ids.iter().position(|id| *id == ids[end]).unwrap()..=end].to_vec());
        }
        ready.sort_by_key(|spec| -spec.priority);
        let mut batch: Vec<&Spec> = Vec::new();
        for spec in ready {
            let owner = |path: &str| {
                batch
                    .iter()
                    .copied()
                    .find(|other| other.touches.iter().any(|own| overlap(own, path)))
            };
            match spec
                .touches
                .iter()
                .find_map(|path| Some((path, owner(path)?)))
            {
                Some((path, by)) => held.push(Held {
                    id: &spec.id,
                    batch: batches.len(),
                    by: &by.id,
                    path,
                }),
                None => batch.push(spec),
            }
        }
        left.retain(|spec| !batch.iter().any(|placed| placed.id == spec.id));
        batches.push(batch.iter().map(|spec| &*spec.id).collect());
    }
    Ok((batches, held))
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn plans_and_cycles_follow_the_definition(specs in specs()) {
        match (Graph::new(specs.iter().map(node).collect()), slow_plan(&specs)) {
            (Ok(graph), Ok((batches, held))) => {
                let plan = graph.plan();
                prop_assert_eq!(graph.first_ready(), plan.ready.first().copied());
                prop_assert_eq!(plan.batches, batches);
                prop_assert_eq!(plan.held.unwrap_or_default(), held);
                let untouched = Graph::new(specs.iter().map(|spec| Node { touches: None, ..node(spec) }).collect()).unwrap();
                let (plan, path) = (untouched.plan(), graph.critical_path());
                prop_assert_eq!((plan.batches.len(), plan.held), (path.len(), None));
                for pair in path.windows(2) {
                    prop_assert!(specs[pair[1].parse::<usize>().unwrap()].depends_on.iter().any(|id| id == pair[0]));
                }
            }
            (Err(faults), Err(cycle)) => prop_assert!(matches!(&faults[0], GraphError::Cycle { path, .. } if *path == cycle), "{faults:?}"),
            (_, expected) => prop_assert!(false, "expected {expected:?}"),
        }
    }
}

#[test]
fn every_knot_is_reported() {
    let spec = |(id, to): (&str, &str)| Spec {
        id: id.into(),
        depends_on: vec![to.into()],
        priority: 0,
        touches: vec![],
        finished: false,
    };
    let specs = [
        ("tail", "d"),
        ("a", "b"),
        ("b", "a"),
        ("c", "d"),
        ("d", "c"),
        ("e", "gone"),
    ]
    .map(spec);
    let faults = Graph::new(specs.iter().map(node).collect()).err().unwrap();
    assert_eq!(
        faults.iter().map(GraphError::to_string).collect::<Vec<_>>(),
        [
            r#""e" depends on "gone", which no node declares"#,
            "the plan has a cycle: d -> c -> d",
            "the plan has a cycle: a -> b -> a"
        ]
    );
}

#[test]
fn paths_folders_and_globs_overlap() {
    for (left, right, expected) in [
        ("src/a.rs", "./src/a.rs", true),
        ("src/a.rs", "src/a.rs.bak", false),
        ("src/", "src/a.rs", true),
        ("src", "src2/a.rs", false),
        ("src/*.rs", "src/a.rs", true),
        ("src/*.rs", "src/a.md", false),
        ("src/*.rs", "src/*.md", false),
        ("src/**", "src/deep/*.md", true),
        ("**/*.md", "docs", true),
        ("docs/**", "src/**", false),
        ("src/*.rs", "src", true),
        ("src/*", "src/deep/a.rs", true),
        ("**/*.rs", "src/deep", true),
        ("**/*.md", "**/*.rs", false),
    ] {
        assert_eq!(
            (overlap(left, right), overlap(right, left)),
            (expected, expected),
            "{left} {right}"
        );
    }
}
