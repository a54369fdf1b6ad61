//! A request rate that varies over time.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use servesim_base::{Error, Nanos, Result};
use servesim_files::excerpt;

use crate::spread;

/// Points joined by straight lines: `0:2,600:20,1200:2`. Two points at one time make a jump.
#[derive(Debug, Clone, PartialEq)]
pub struct RateSchedule(Vec<Point>);

#[derive(Debug, Clone, Copy, PartialEq)]
struct Point {
    time_s: f64,
    rate: f64,
    /// The requests expected up to here.
    sent: f64,
}

impl RateSchedule {
    /// The requests that the whole schedule sends.
    pub fn requests(&self) -> u64 {
        // The slack keeps a rounding error from costing a request.
        (self.0[self.0.len() - 1].sent + 1e-6) as u64
    }

    /// The time of its last point.
    pub(crate) fn end(&self) -> Nanos {
        Nanos::from_micros(1e6 * self.0[self.0.len() - 1].time_s)
    }

    /// The lowest rate and the highest.
    pub fn range(&self) -> (f64, f64) {
        self.0.iter().fold((f64::MAX, 0.0), |(low, high), it| (it.rate.min(low), it.rate.max(high)))
    }

    /// The same times, with every rate multiplied by `factor`.
    #[must_use]
    pub fn scaled(&self, factor: f64) -> Self {
        let scaled = |it: &Point| Point { rate: it.rate * factor, sent: it.sent * factor, ..*it };
        Self(self.0.iter().map(scaled).collect())
    }

    /// When `sent` requests are expected to have arrived.
    pub(crate) fn time_of(&self, sent: f64) -> Nanos {
        let next = self.0.partition_point(|point| point.sent < sent).clamp(1, self.0.len() - 1);
        let (from, to) = (self.0[next - 1], self.0[next]);
        let (more, span) = (sent - from.sent, to.time_s - from.time_s);
        // The root of `rate * t + slope * t^2 / 2 = more`, in a form that allows a slope of zero.
        let square = from.rate * from.rate + 2.0 * (to.rate - from.rate) / span * more;
        let wait = 2.0 * more / (from.rate + libm::sqrt(square.max(0.0)));
        Nanos::from_secs(from.time_s + if more > 0.0 { wait.min(span) } else { 0.0 })
    }
}

impl FromStr for RateSchedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refusal = |cause: String| {
            Error::new(cause).fix("write SECONDS:RATE points from time 0, as in 0:2,600:20,1200:2")
        };
        let amount = |text: &str| text.trim().parse().ok().filter(|it| (0.0..1e12).contains(it));
        let mut points: Vec<Point> = Vec::new();
        for word in text.split(',') {
            let pair = word.split_once(':').and_then(|(time, rate)| amount(time).zip(amount(rate)));
            let (time_s, rate): (f64, f64) =
                pair.ok_or_else(|| refusal(format!("`{}` is not a point", excerpt(word))))?;
            let sent = match points.last() {
                None if time_s == 0.0 => 0.0,
                Some(last) if time_s >= last.time_s => {
                    last.sent + (time_s - last.time_s) * last.rate.midpoint(rate)
                }
                None => return Err(refusal(format!("the first point is at {time_s} s"))),
                Some(_) => return Err(refusal(format!("the time {time_s} is out of order"))),
            };
            points.push(Point { time_s, rate, sent });
        }
        let schedule = Some(Self(points)).filter(|schedule| schedule.requests() > 0);
        schedule.ok_or_else(|| refusal("the schedule ends before its first request".to_owned()))
    }
}

impl fmt::Display for RateSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let points = self.0.iter().map(|point| format!("{}:{}", point.time_s, point.rate));
        f.write_str(&Vec::from_iter(points).join(","))
    }
}

impl Serialize for RateSchedule {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for RateSchedule {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        spread::deserialize(input)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_follow_the_area_under_the_rate() {
        // A ramp sends t^2 / 10 requests by time t. Then come silence, and 2 a second.
        let schedule: RateSchedule = "0:0,10:2,10:0,20:0,20:2,25:2".parse().unwrap();
        assert_eq!((schedule.requests(), schedule.range()), (20, (0.0, 2.0)));
        let times = [0.0, 2.5, 10.0, 11.0, 20.0].map(|sent| schedule.time_of(sent).secs());
        assert_eq!(times, [0.0, 5.0, 10.0, 20.5, 25.0]);
    }

    #[test]
    fn a_schedule_that_makes_no_sense_is_refused() {
        for text in ["", "5", "0:5", "1:1,9:1", "0:1,9:1,8:1", "0:-1,9:9", "0:0,9:0", "0:inf,1:1"] {
            assert!(text.parse::<RateSchedule>().is_err(), "{text}");
        }
    }
}
