//! Messages that no host has written, or that come again.

use serde_json::{Value, json};

use super::*;

/// A ledger whose newest page has one of everything.
fn eventful() -> World {
    let first = shared(
        "a",
        "@every 1s",
        "overlap = 'queue'\nqueue = { depth = 1 }\nbreaker = { failures = 9, cooldown = '1h' }",
    );
    let mut world = World::new(&[first, shared("b", "@manual", "after = { a = 'any' }")]);
    world.outcome = Outcome::Failure;
    world.pass(span("2s"));
    world.takes = span("2500ms");
    world.pass(span("4s"));
    world
}

fn pointers(value: &Value, here: String) -> Vec<String> {
    let within: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| (key.clone(), value))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, item)| (index.to_string(), item))
            .collect(),
        _ => Vec::new(),
    };
    let within = within
        .into_iter()
        .flat_map(|(key, value)| pointers(value, format!("{here}/{key}")));
    within.chain([here.clone()]).collect()
}

#[test]
fn what_is_malformed_replayed_or_misplaced_is_refused_and_the_job_goes_on() {
    let mut world = World::new(&[shared("a", "@every 1s", ""), shared("b", "@every 1s", "")]);
    world.pass(span("2s"));
    let claim = |ledger: &str| {
        Arc::clone(
            world.ledgers[ledger]
                .iter()
                .rfind(|page| page.contains("\"holder\""))
                .unwrap(),
        )
    };
    let unknown = claim("b")
        .replace("\"b\"", "\"a\"")
        .replace("\"number\":", "\"number\":9")
        .replace("\"attempt\":1", "\"attempt\":0");
    let messages = [
        "".into(),
        "{}".into(),
        "[1".into(),
        claim("a"),
        claim("b"),
        unknown.into(),
    ];
    world.ledgers.get_mut("a").unwrap().extend(messages);

    world.pass(span("2s"));
    let whys = Vec::from_iter(
        world.refused[..6]
            .iter()
            .map(|why| &why["a message about a: ".len()..]),
    );
    assert_eq!(whys[..3], ["it is malformed"; 3]);
    assert_eq!(
        whys[3..],
        [
            "it has been read before",
            "it is about another job",
            "no host could have written it"
        ]
    );
    assert_eq!(
        (
            world.refused.len(),
            world.processes.len(),
            world.history(0).len()
        ),
        (18, 8, 8)
    );
}

#[test]
fn a_page_of_a_later_format_is_written_over_only_if_no_host_could_have_written_it() {
    for (version, starts) in [(env!("CARGO_PKG_VERSION"), 3), ("99.0.0", 0)] {
        let mut world = World::new(&[shared("a", "@every 1s", "")]);
        let other = Presence {
            version: version.into(),
            ..world.hosts[0].presence.clone().unwrap()
        };
        for host in 0..3 {
            world.decide(host, |engines, now| {
                engines
                    .greet(now, 9, &json!(other).to_string(), span("1d"))
                    .unwrap()
            });
        }
        let later = json!({ "format": 2, "ledger": "a", "number": 2 }).to_string();
        world.ledgers.get_mut("a").unwrap().push(later.into());
        world.pass(span("3s"));
        assert_eq!((world.refused.len(), world.processes.len()), (3, starts));
        assert_eq!(
            world.hosts[0]
                .engines
                .as_ref()
                .unwrap()
                .troubles(world.now(0))
                .is_empty(),
            starts > 0
        );
    }
}

/// Adds a page to the ledger of `a` that is the last one but for `change`.
fn forge(world: &mut World, change: impl FnOnce(&mut Value)) {
    let mut page: Value = serde_json::from_str(world.ledgers["a"].last().unwrap()).unwrap();
    page["number"] = (page["number"].as_u64().unwrap() + 1).into();
    change(&mut page);
    world
        .ledgers
        .get_mut("a")
        .unwrap()
        .push(page.to_string().into());
}

#[test]
fn a_page_with_numbers_at_their_limits_harms_no_other_job_and_starts_no_flood() {
    let mut world = World::new(&[shared("a", "@every 1s", ""), shared("b", "@every 1s", "")]);
    world.pass(span("1s"));
    forge(&mut world, |page| {
        page["number"] = ((1u64 << 52) - 1).into();
        page["state"]["jobs"]["a"]["last"]["id"] = ((1u64 << 52) - 1).into();
    });
    let pages = world.ledgers["a"].len();
    world.pass(span("3s"));
    assert_eq!(
        (world.ledgers["a"].len(), world.processes.len()),
        (pages, 2 + 3)
    );
    assert_eq!(
        world.hosts[0]
            .engines
            .as_ref()
            .unwrap()
            .troubles(world.now(0))
            .len(),
        1
    );
}

#[test]
fn a_page_has_no_say_over_a_hosts_own_job() {
    let mut world = World::new(&[shared("a", "@manual", ""), job("own", "@manual", "")]);
    forge(&mut world, |page| {
        page["state"]["jobs"]["own"] = json!({ "more": { "holds": [{}] } })
    });
    world.pass(STEP);
    world.kill_daemon(0);
    world.start_daemon(0);
    assert!(world.hosts[0].copies["a"].state.jobs.contains_key("own"));
    assert_eq!(
        world.hosts[0]
            .engines
            .as_ref()
            .unwrap()
            .job("own")
            .unwrap()
            .pause(),
        None
    );
}

#[test]
fn no_value_in_a_page_stops_the_engine_or_gives_the_store_what_it_cannot_hold() {
    let world = eventful();
    let page: Value = serde_json::from_str(world.ledgers["a"].last().unwrap()).unwrap();
    let values = [
        json!(null),
        json!(0),
        json!(u32::MAX),
        json!(u64::MAX),
        json!(-1e300),
        json!("*"),
        json!([]),
        json!("0001-01-01T00:00:00Z"),
        json!("9999-12-31T23:59:59Z"),
    ];
    let mut taken = 0;
    for (pointer, value) in pointers(&page, String::new())
        .iter()
        .flat_map(|pointer| values.iter().map(move |value| (pointer, value)))
    {
        let mut page = page.clone();
        *page.pointer_mut(pointer).unwrap() = value.clone();
        let mut now = world.now(0);
        let mut engines = Engines::new(Engine::new(now, [], RunId(1)), Life(99), BTreeMap::new());
        engines.start_sharing(now, &mut world.hosts[0].jobs.clone(), &[], Vec::new());
        engines.attach("lone".into());
        engines.connect(now, 7);

        let mut texts = vec![page.to_string()];
        for sequence in 1..4 {
            let Some(Ok(())) = texts
                .pop()
                .map(|text| engines.read(now, "a", sequence, &text))
            else {
                break;
            };
            taken += usize::from(sequence == 1);
            engines.answered(now, &"a".into(), None);
            now = Now {
                wall: now.wall + span("2m"),
                uptime: now.uptime + span("2m"),
            };
            for action in engines.take_actions(now, now.uptime) {
                let run = match action {
                    Action::Fleet(Duty::Offer(_, _, text)) => {
                        texts.push(text.to_string());
                        continue;
                    }
                    Action::Fleet(Duty::Mirror(run)) => *run,
                    Action::Record(run) | Action::Prepare(run, _) => run,
                    _ => continue,
                };
                let numbers = [
                    Some(run.count),
                    run.output_bytes,
                    run.parent.map(|id| id.0),
                    run.workflow.map(|id| id.0),
                ];
                assert!(
                    run.id.is_shared() && engines.is_shared(&run.job),
                    "{pointer}: {run:?}"
                );
                assert!(
                    numbers
                        .iter()
                        .flatten()
                        .all(|number| i64::try_from(*number).is_ok()),
                    "{pointer}: {run:?}"
                );
            }
        }
    }
    assert!(taken > 100, "{taken}");
}

#[test]
fn a_ledger_in_format_1_is_read_whole() {
    let mut world = World::new(&[]);
    let pages = include_str!("../../../../tests/formats/pages-1.jsonl").lines();
    world
        .ledgers
        .insert("a".into(), pages.map(Arc::from).collect());
    world.define(0, &[shared("a", "@manual", "")]);
    world.pass(STEP);

    assert_eq!(world.refused, [""; 0]);
    assert_eq!(
        world.history(0),
        [
            "a failure",
            "a failure",
            "a failure",
            "a failure",
            "a skipped x2"
        ]
    );
    let view = world.hosts[0].engines.as_ref().unwrap().job("a").unwrap();
    assert_eq!(view.pause().unwrap().reason.as_deref(), Some("on hold"));
    assert_eq!(view.state.more.letters[0].count, 4);
}
