package redis

import (
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/store"
)

// A journal numbers the scripts that this replica sends to one partition. Each
// script stores its number and its verdicts in a receipt, with its other writes.
// That serves two ends:
//
//   - If an answer is lost, a later script reads the receipt. Where there is none it
//     leaves one, so that the lost script does nothing should it still arrive.
//   - Each script checks the receipt of the last one that was answered. If that is
//     gone, Redis has lost data.
//
// On a single server, partition 0's journal serves all keys.
type journal struct {
	store  *Store
	anchor any // a string, ready for a script's arguments
	prefix string
	loss   atomic.Pointer[store.DataLoss]
	asking atomic.Int32 // scripts that have left unanswered, and are being asked about

	mu         sync.Mutex
	serial     int64
	free       []*receipt // that no open script uses
	receipts   int
	last       answered
	epoch      int // rises with each loss, so that older answers can be told apart
	server     serverInfo
	inspected  answered // the script that last returned server
	doubtUntil time.Time
	trusted    limiter.Instant // while in doubt: a time before Redis's latest return
	refused    limiter.Instant // see noteRefused
	unanswered []unanswered
}

// A receipt is a key that holds the receipt of one script at a time.
type receipt struct {
	key     any       // a string
	renewed time.Time // when its time to live, of a day, was last set
}

// answered is a script that is known to have run.
type answered struct {
	receipt *receipt
	serial  int64
	ran     limiter.Instant
	seen    time.Time
}

// unanswered is a script that may or may not have run.
type unanswered struct {
	ticket ticket
	checks []limiter.Check
	sent   limiter.Instant
}

// A ticket is a script's entry in a journal, and what the journal knew when it was sent.
// The zero value is for a script that leaves no receipt.
type ticket struct {
	journal *journal
	receipt *receipt
	serial  int64
	last    answered
	epoch   int
	server  serverInfo

	// A record that began by one of these times may be an older copy.
	trusted    limiter.Instant // if the journal is in doubt
	beforeLoss limiter.Instant // if this script finds a loss

	cancel  bool // only ask what became of the script with this serial number
	renew   bool // set the receipt's time to live
	inspect bool // return Redis's INFO
	doubt   bool // Redis may lately have lost data; see restart in lua/counters.lua
}

const (
	receiptLife     = 24 * time.Hour // as in lua/decide.lua
	renewalInterval = time.Minute

	// doubtPeriod is how long after an outage or a loss every replica needs to restore what it saw.
	doubtPeriod = 5 * time.Second
)

func (j *journal) init(s *Store, p partition) {
	const nameLength = 12 // 60 random bits
	j.store, j.anchor, j.prefix = s, s.keys.anchor(p), s.keys.named(p, "receipt:"+s.replicaID[:nameLength]+":")
	j.loss.Store(new(store.DataLoss))
}

// open returns the ticket of a new script.
func (j *journal) open(now time.Time) ticket {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.free) == 0 {
		j.receipts++
		j.free = append(j.free, &receipt{key: j.prefix + strconv.Itoa(j.receipts)})
	}
	r := j.free[len(j.free)-1]
	j.free = j.free[:len(j.free)-1]
	j.serial++
	return j.ticketLocked(r, j.serial, now)
}

func (j *journal) ticketLocked(r *receipt, serial int64, now time.Time) ticket {
	t := ticket{
		journal: j, receipt: r, serial: serial, last: j.last, epoch: j.epoch, server: j.server,
		trusted: j.trusted, beforeLoss: j.beforeLossLocked(),
		renew: now.Sub(r.renewed) > renewalInterval, doubt: now.Before(j.doubtUntil),
	}
	if now.Sub(j.last.seen) > receiptLife-2*renewalInterval {
		t.server = serverInfo{} // the receipt may have expired, which must not pass for a FLUSHALL
	}
	return t
}

// release frees the receipt of a script that certainly did not run.
func (t *ticket) release() {
	if j := t.journal; j != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.free = append(j.free, t.receipt)
	}
}

// leaveOpen notes a script that may have run, for [Store.checkJournals] to ask about.
func (t *ticket) leaveOpen(checks []limiter.Check, sent limiter.Instant) {
	j := t.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	j.unanswered = append(j.unanswered, unanswered{*t, checks, sent})
}

// close notes a script's reply.
func (t *ticket) close(r *reply, now time.Time) {
	j := t.journal
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.free = append(j.free, t.receipt)
	if t.cancel { // the reply may be an old receipt; the next script finds any loss
		return
	}
	if t.renew {
		t.receipt.renewed = now
	}
	if t.epoch != j.epoch {
		return
	}
	switch before := t.server; {
	case r.lost && r.server == before && before.runID != "" && before.evictedKeys != "":
		j.noteLossLocked(flushed, t.beforeLoss, r.ran, now)
	case r.lost:
		j.noteLossLocked(restarted, t.beforeLoss, r.ran, now)
	case r.server.runID != "" && j.server.runID != "" && r.server.runID != j.server.runID:
		// This replica's last write has survived, but another's may not have.
		j.doubtAnewLocked(j.inspected.ran, now)
		j.store.doubts.movedAt.Store(int64(j.store.clock.Now()))
		j.store.noteDataLoss(j, 0)
	case r.server.evictedKeys != "" && j.server.evictedKeys != "" && r.server.evictedKeys != j.server.evictedKeys:
		j.store.evictions.seen.Store(true)
	}
	if j.last = (answered{t.receipt, t.serial, r.ran, now}); t.inspect || r.lost {
		j.server, j.inspected = r.server, j.last
	}
}

// noteRefused tells the journal that Redis refused a connection. Only the first refusal
// counts, and only soon after an answer: later, a successor may have taken over unseen.
func (j *journal) noteRefused(at limiter.Instant) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.refused < j.last.ran && at <= j.last.ran.Add(2*beatInterval) {
		j.refused = at
	}
}

// beforeLossLocked returns the latest time that is known to come before Redis's return,
// should it have lost data. A record that began by then may be an older copy.
func (j *journal) beforeLossLocked() limiter.Instant { return max(j.last.ran, j.refused) }

// doubt tells the journal that Redis was away, and may have come back with less.
func (j *journal) doubt(now time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !now.Before(j.doubtUntil) {
		j.trusted = j.beforeLossLocked()
	}
	j.doubtUntil = now.Add(doubtPeriod)
}

// doubtAnewLocked is for a loss or a new server, which came after the given time. A doubt that
// is still running must then cover the records that began since it did, as an outage alone need not.
func (j *journal) doubtAnewLocked(after limiter.Instant, now time.Time) {
	j.doubtUntil, j.trusted = now.Add(doubtPeriod), max(j.trusted, after, j.refused)
}

// A lossCause is why Redis has lost data.
type lossCause string

const (
	restarted lossCause = "restart" // or a failover, or anything else that cannot be told from one
	flushed   lossCause = "flush"
	evicted   lossCause = "eviction"
)

func (j *journal) noteLossLocked(cause lossCause, after, at limiter.Instant, now time.Time) {
	j.epoch++
	j.doubtAnewLocked(after, now)
	j.store.doubts.lostAt.Store(int64(j.store.clock.Now()))
	if cause != flushed {
		at = 0
	}
	j.store.noteDataLoss(j, at)
	j.store.reportDataLoss(cause, now)
}

// takeUnanswered removes the scripts that got no answer, each with a ticket to ask about it.
func (j *journal) takeUnanswered(now time.Time) []unanswered {
	j.mu.Lock()
	defer j.mu.Unlock()
	scripts := j.unanswered
	j.unanswered = nil
	j.asking.Add(int32(len(scripts)))
	for i := range scripts {
		t := &scripts[i].ticket
		*t = j.ticketLocked(t.receipt, t.serial, now)
		t.cancel = true
	}
	return scripts
}

func (j *journal) hasUnanswered() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.unanswered) > 0
}

// age returns the time since the last answer, and since the last look at INFO.
func (j *journal) age(now time.Time) (idle, uninspected time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return now.Sub(j.last.seen), now.Sub(j.inspected.seen)
}

// runID returns the name that the journal's server had when last inspected.
func (j *journal) runID() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.server.runID
}
