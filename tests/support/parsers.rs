//! What has to hold for any bytes at all, in each parser of ours. The first byte chooses the parser.

use cronward::config::{self, Context, HostId};
use cronward::crontab::{self, Table};
use cronward::job::{Dialect, Layer};
use cronward::protocol::{self, wire};
use cronward::schedule::{self, Schedule, Timeline, Timestamp, Zones};

/// Sound inputs to start from.
pub const SAMPLES: [&str; 12] = [
    "0CRON_TZ=Europe/Berlin 5 H/15 22-2 L-3,15W JAN-MAR FRI#3 2027",
    "0every mon,thu at 9:30",
    "0@at 2027-03-01T09:00+01:00",
    "0@every 1h30m",
    "1MAILTO=\"a@b\"\nA = 'x'\n# note\n*/5 1-3,7 * jan mon root echo a%b\\%c\n@reboot root true\n",
    "2CRON_TZ=Asia/Tokyo\nRANDOM_DELAY=9\n0~30 * * * 7 -n run 'it'\n",
    "3[job.a]\nschedule = ['@daily', '* * * * *']\ncommand = ['a', 'b']\nretry = { attempts = 3, delay = '2s' }\nlimits = { as = '1G:2G' }\n[override.'a*']\nenv.A = 1\n",
    "3[calendar.c]\nweekdays = ['mon-fri']\nhours = ['22:00-06:00']\nexclude = ['12-25', '2027-04-02..2027-04-09']\n[alert.m]\nmail = 'root'\non = ['late']\n",
    "4BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nDTSTART;VALUE=DATE:20271225\r\nDTEND;VALUE=DATE:20271227\r\nRRULE:FREQ=YEARLY;BYMONTH=11;\r\n BYDAY=4TH;COUNT=3\r\nEXDATE:20281225\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n",
    "4BEGIN:VCALENDAR\nBEGIN:VEVENT\nDTSTART:20270101T100000Z\nDURATION:P2D\nRRULE:FREQ=YEARLY;INTERVAL=2;UNTIL=20400101\nEND:VEVENT\nEND:VCALENDAR\n",
    "5{\"method\":\"io.cronward.Pause\",\"parameters\":{\"jobs\":[\"a\"],\"until\":\"2027-03-01T09:00:00Z\"},\"more\":true}",
    "5{\"method\":\"io.cronward.Add\",\"parameters\":{\"name\":\"a\",\"settings\":{\"schedule\":\"@daily\",\"command\":[\"b\"],\"env\":{\"A\":\"1\"}}}}",
];

fn check_schedule(schedule: &Schedule, zones: &mut Zones) {
    let (zone, mut time) = (
        zones.get("America/Nuuk").unwrap(),
        Timestamp::from_secs(1_806_000_000),
    );
    let timeline = Timeline::starting(schedule, &zone, time);
    for _ in 0..3 {
        let Some(next) = timeline.next(time) else {
            break;
        };
        assert!(next > time && timeline.count(time, next) == 1);
        time = next;
    }
    assert!(!schedule.describe().is_empty());
}

/// Returns whether the input was taken for a sound one.
pub fn check(input: &[u8]) -> bool {
    let Some((kind, bytes)) = input.split_first() else {
        return false;
    };
    let (path, zones) = (std::path::Path::new("input"), &mut Zones::default());
    let context = &mut Context {
        zones: &mut Zones::default(),
        host: HostId::default(),
        account_exists: &mut |_, _| true,
    };
    let reading = match kind % 6 {
        0 => {
            return Schedule::parse(&[String::from_utf8_lossy(bytes)], 1, zones)
                .inspect(|schedule| check_schedule(schedule, zones))
                .is_ok();
        }
        1 => crontab::read_table(&Table::loose(path, None, Dialect::Debian), bytes, context),
        2 => crontab::read_table(
            &Table::loose(path, Some("ann"), Dialect::Cronie),
            bytes,
            context,
        ),
        3 => config::read_job_file(path, bytes, &Layer::default(), context),
        4 => return schedule::holidays(bytes).is_ok(),
        _ => {
            let Ok(call) = serde_json::from_slice::<wire::Call<serde_json::Value>>(bytes) else {
                return false;
            };
            let framed = wire::frame(&call).unwrap();
            assert_eq!(
                framed.iter().position(|byte| *byte == 0),
                Some(framed.len() - 1)
            );
            let parameters = call.parameters.unwrap_or_default();
            let Ok(protocol::Add { name, settings, .. }) =
                serde_json::from_value(parameters.clone())
            else {
                return serde_json::from_value::<protocol::Pause>(parameters).is_ok();
            };
            let Ok(text) = config::write_added(&name, &settings.unwrap_or_default(), false) else {
                return false;
            };
            let reading = config::read_added(
                path,
                text.as_bytes(),
                Some("ann"),
                &Layer::default(),
                context,
            );
            // Whatever a user sends is one job of their own.
            assert!(reading.content.iter().all(
                |file| file.jobs.len() == 1 && file.jobs.get(0).name().starts_with("user/ann/")
            ));
            reading
        }
    };

    let has_errors = reading.diagnostics.iter().any(|found| found.is_error());
    assert!(reading.content.is_some() || has_errors);
    for excerpt in reading
        .diagnostics
        .iter()
        .filter_map(|found| found.excerpt.as_ref())
    {
        assert!(excerpt.text.get(excerpt.start..excerpt.end).is_some());
    }
    for job in reading.content.iter().flat_map(|file| file.jobs.iter()) {
        job.schedule()
            .into_iter()
            .for_each(|schedule| check_schedule(schedule, zones));
    }
    !has_errors
}
