"""NSCC read plainly, step by step. Times are in picoseconds and sizes in bytes."""

from collections import Counter


class Nscc:
    def __init__(self, rate_bps, rtt, target, mtu):
        self.rate, self.rtt, self.target, self.mtu = rate_bps / 8e12, rtt, target, mtu
        a, b = self.rate * rtt / 150_000, target / 12e6
        self.alpha, self.fi = 4 * a * b * mtu / target, 5 * a * mtu
        self.eta, self.fi_scale = 0.15 * a * mtu, 0.25 * a
        self.base_rtt = rtt
        self.cwnd = self.max_cwnd
        self.inflight = self.achieved = self.received = self.ignored = self.to_ignore = 0
        self.inc = self.average = self.fast_bytes = self.last_cut = self.period_start = 0
        self.saved = self.epoch_end = None
        self.fast = self.armed = False
        self.ran = Counter()

    @property
    def max_cwnd(self):
        return 1.5 * self.rate * self.base_rtt

    def _set(self, cwnd, rule):
        self.cwnd = max(self.mtu, min(cwnd, self.max_cwnd))
        self.ran[rule] += 1

    def _average_in(self, sample):
        self.average = (1 - 0.0125) * self.average + 0.0125 * sample

    def sack(self, now, n, rtt, marked, penalty, restore):
        """`rtt` is None if the sample is not valid."""
        self.inflight -= n
        self.achieved += n
        self.received += n
        self.ignored += n
        if penalty:
            self.saved = self.saved or self.cwnd
            self._set(min(self.cwnd, self.inflight) - penalty * n / 128, "penalty")
        elif restore and self.saved:
            self._set(self.saved, "restore")
            self.saved = None
        if rtt is None:
            self.ran["no sample"] += 1
            return
        if rtt < self.base_rtt:
            self.base_rtt = rtt
            self.ran["new base"] += 1
        delay = rtt - self.base_rtt
        self._average_in(self.base_rtt / 4 if delay >= self.target and not marked else delay)
        if self._quick_adapt(now, marked, delay):
            return
        if marked and delay >= self.target:
            self._cut(now)
        if not penalty:
            if not marked:
                self._grow(n, delay)
            self._adjust(now)

    def _grow(self, n, delay):
        if delay >= self.target:
            self.inc += self.fi * n
            self.ran["fair"] += 1
            return
        if delay < 1e6:
            self.fast_bytes += n
            self.fast = self.fast or self.fast_bytes > self.cwnd
        else:
            self.fast, self.fast_bytes = False, 0
        if self.fast:
            self._set(self.cwnd + n * self.fi_scale, "fast")
        else:
            self.inc += self.alpha * n * (self.target - delay)
            self.ran["proportional"] += 1

    def _cut(self, now):
        self.fast, self.fast_bytes = False, 0
        if self.average > self.target and now - self.last_cut > self.base_rtt:
            factor = 1 - 0.8 * (self.average - self.target) / self.average
            self._set(self.cwnd * max(factor, 0.5), "cut")
            self.last_cut = now

    def _adjust(self, now):
        period_over = now - self.period_start > self.rtt
        if period_over or self.received > 8 * self.mtu:
            self._set(self.cwnd + self.inc / self.cwnd + self.eta * period_over, "adjust")
            self.inc = self.received = 0
            if period_over:
                self.period_start = now

    def _quick_adapt(self, now, marked, delay):
        acted = marked and self.ignored < self.to_ignore
        self.ran["ignore"] += acted
        if not acted and (self.epoch_end is None or now > self.epoch_end):
            congested = self.armed or delay > 4 * self.target
            if self.epoch_end is not None and congested and self.achieved < self.max_cwnd / 8:
                self._set(self.achieved, "quick adapt")
                self.ignored, self.to_ignore, acted = 0, self.inflight, True
            self.achieved, self.armed = 0, False
            self.epoch_end = now + self.base_rtt + self.target
        if acted:
            self.inc = self.received = 0
        return acted

    def trim(self, now, size):
        self.inflight -= size
        self._average_in(self.rtt)
        self.ignored += size
        self.armed = True
        if not self._quick_adapt(now, True, 0):
            self._set(self.cwnd - size, "trim")
