//! From a queue's ticks, which wrap, to nanoseconds on the host's clock.

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    pub ticks: u64,
    pub host: u64,
}

pub struct QueueClock {
    mask: u64,
    /// Nanoseconds per tick.
    period: f64,
    last: Option<Anchor>,
    /// When the batch began, and the ticks since. Counting from there keeps rounding from adding up.
    batch: (u64, u64),
}

impl QueueClock {
    pub fn new(valid_bits: u32, period: f32) -> Self {
        Self {
            mask: u64::MAX >> (64 - valid_bits.clamp(1, 64)),
            period: period.into(),
            last: None,
            batch: (0, 0),
        }
    }

    /// The time of a batch's first timestamp. `calibration` was taken before the submit.
    pub fn begin_batch(&mut self, ticks: u64, submitted: u64, calibration: Option<Anchor>) -> u64 {
        let estimate = calibration.or(self.last).map_or(0, |anchor| {
            let elapsed = self.nanoseconds(self.ticks_between(anchor.ticks, ticks));
            anchor.host.saturating_add(elapsed)
        });
        // Whatever the clocks say, it came after its submit and after the batch before it.
        let host = estimate
            .max(submitted)
            .max(self.last.map_or(0, |last| last.host));
        self.batch = (host, 0);
        self.last = Some(Anchor { ticks, host });
        host
    }

    /// The time of the batch's next timestamp. It never runs backwards.
    pub fn advance(&mut self, ticks: u64) -> u64 {
        let step = self
            .last
            .map_or(0, |last| self.ticks_between(last.ticks, ticks));
        self.batch.1 = self.batch.1.saturating_add(step);
        let host = self.batch.0.saturating_add(self.nanoseconds(self.batch.1));
        if step > 0 {
            self.last = Some(Anchor { ticks, host });
        }
        host
    }

    /// Half of the counter's range or more is taken for a step backwards.
    fn ticks_between(&self, earlier: u64, later: u64) -> u64 {
        Some(later.wrapping_sub(earlier) & self.mask)
            .filter(|step| *step <= self.mask / 2)
            .unwrap_or(0)
    }

    fn nanoseconds(&self, ticks: u64) -> u64 {
        (ticks as f64 * self.period).round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_wraps_inside_a_batch_goes_on() {
        for bits in [36, 48, 64] {
            let top = u64::MAX >> (64 - bits);
            let mut clock = QueueClock::new(bits, 2.5);
            let calibration = Anchor {
                ticks: top - 139,
                host: 1000,
            };
            assert_eq!(clock.begin_batch(top - 99, 1000, Some(calibration)), 1100);
            assert_eq!(clock.advance(100), 1600);
        }
    }

    #[test]
    fn a_timestamp_out_of_order_takes_no_time_and_adds_none() {
        let mut clock = QueueClock::new(36, 1.0);
        clock.begin_batch(500, 0, None);
        let times = [600, 590, 700].map(|ticks| clock.advance(ticks));
        assert_eq!(times, [100, 100, 200]);
    }

    #[test]
    fn without_calibration_a_batch_follows_the_last_but_never_precedes_its_submit() {
        let mut clock = QueueClock::new(36, 1.0);
        assert_eq!(clock.begin_batch(7, 1000, None), 1000);
        assert_eq!(clock.begin_batch(507, 1100, None), 1500);
        let long_after = 1500 + (1 << 36) + 3;
        assert_eq!(clock.begin_batch(510, long_after, None), long_after);
    }
}
