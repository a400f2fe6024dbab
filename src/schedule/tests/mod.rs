mod calendars;
mod forms;
mod model;

use super::*;

fn parse(text: &str) -> Schedule {
    Schedule::parse(&[text], 0, &mut Zones::default())
        .unwrap_or_else(|(_, error)| panic!("{text}: {error}"))
}

/// The first due times after `from`, as the zone's clocks show them.
fn times(schedule: &Schedule, zone: &str, from: &str, count: usize) -> Vec<String> {
    let zone = Zones::default().get(zone).unwrap();
    let from = from.parse::<Moment>().unwrap().in_zone(&zone);
    let timeline = Timeline::starting(schedule, &zone, from);
    let times = std::iter::successors(timeline.next(from), |due| timeline.next(*due));
    times
        .take(count)
        .map(|due| zone.local(due).format("%F %T%:z").to_string())
        .collect()
}
