//! Remembers the stack of each place where a thread waits, so that a later wait there needs none.

use offtrace_format::{Nanos, SiteId, StackId};

use crate::base::dense_map::DenseMap;
use crate::base::raw::{SiteKey, SiteRequest};
use crate::base::system_calls::Role;
use crate::stacks::intern::{Interned, Lack};

/// Two callers with frames of one size share a site, so a single stack proves little.
const AGREEING_STACKS: u8 = 2;
/// A thread that runs coroutines has sites for each. Its table starts afresh at this size.
const MAX_SITES_OF_THREAD: usize = 2048;
/// The capture runs ahead of this stage, so it takes this long for a request to show.
const REQUEST_PAUSE: Nanos = Nanos::from_millis(100);

/// When the code of a process last changed. A stack from before may name what is no longer there.
#[derive(Clone, Copy, Debug, Default)]
pub struct CodeChanges {
    pub mapped: Nanos,
    pub compiled: Nanos,
}

#[derive(Debug, Default)]
pub struct Site {
    /// In this segment, once it has been needed.
    id: Option<SiteId>,
    stack: Option<StackId>,
    /// What that stack lacks.
    pub lack: Option<Lack>,
    user_hash: Option<u64>,
    /// `Role::None` once it has shown two.
    call: Option<Role>,
    agreeing_stacks: u8,
    is_mixed: bool,
    has_jit_code: bool,
    /// The capture has been given the places of all its return addresses.
    has_whole_returns: bool,
    /// A wait here was read, and its call was for no lock that keeps its owner.
    pub is_no_lock: bool,
    /// It was waited at in this segment.
    is_used: bool,
    learned_at: Nanos,
    requested_at: Option<Nanos>,
    /// When the capture was last told of its callers. It forgets the sites that are used least.
    described_at: Option<Nanos>,
}

/// One thread's sites.
#[derive(Default)]
pub struct Sites(DenseMap<SiteKey, Site, 8>);

impl Sites {
    /// A site whose code has changed is a new one.
    #[inline]
    pub fn visit(&mut self, key: SiteKey, time: Nanos, changes: CodeChanges) -> &mut Site {
        if self.0.len() >= MAX_SITES_OF_THREAD {
            self.0.clear();
        }
        let fresh = || Site { learned_at: time, is_mixed: key.is_diffuse(), ..Site::default() };
        let site = self.0.get_or_insert_with(key, fresh);
        if site.learned_at < changes.mapped
            || site.has_jit_code && site.learned_at < changes.compiled
        {
            *site = Site { requested_at: site.requested_at, ..fresh() };
        }
        site.is_used = true;
        site
    }

    pub fn get_mut(&mut self, key: SiteKey) -> Option<&mut Site> {
        self.0.get_mut(&key)
    }

    /// Gives each stack its id in the new segment. Where there are many, unused ones are dropped.
    pub fn begin_segment(&mut self, mut carry_over: impl FnMut(StackId) -> StackId) {
        let keeps_unused = self.0.len() < MAX_SITES_OF_THREAD / 8;
        self.0.retain(|_, site| std::mem::take(&mut site.is_used) || keeps_unused);
        for site in self.0.values_mut() {
            (site.id, site.stack) =
                (None, site.stack.filter(|_| !site.is_mixed).map(&mut carry_over));
        }
    }
}

impl Site {
    /// Takes a stack that was sampled here.
    pub fn learn(&mut self, seen: &Interned) {
        self.compare(seen);
        self.is_mixed |= self.agreeing_stacks > 0 && self.stack != seen.stack;
        self.agreeing_stacks = self.agreeing_stacks.saturating_add(1);
        (self.stack, self.lack) = (seen.stack, seen.lack);
    }

    /// Takes a stack that was read from `/proc`, whose kernel frames are not like a sample's.
    pub fn compare(&mut self, seen: &Interned) {
        self.is_mixed |= self.user_hash.zip(seen.user_hash).is_some_and(|(old, new)| old != new);
        self.user_hash = seen.user_hash.or(self.user_hash);
        self.has_jit_code |= seen.has_jit_code;
        let is_same_call = self.call.is_none_or(|call| call == seen.call);
        self.call = Some(if is_same_call { seen.call } else { Role::None });
    }

    /// Takes the stack of a wait whose callers were not checked. Returns whether it has other
    /// callers, which the capture can tell apart from now on.
    pub fn compare_unchecked(&mut self, seen: &Interned, checks_callers: bool) -> bool {
        let differs = self.user_hash.zip(seen.user_hash).is_some_and(|(old, new)| old != new);
        let can_be_split = differs && checks_callers && self.has_whole_returns;
        if !can_be_split {
            self.compare(seen);
        }
        can_be_split
    }

    /// The stack of every wait here, if all that were sampled had it.
    #[inline]
    pub fn only_stack(&self) -> Option<StackId> {
        self.stack.filter(|_| self.is_known() && !self.is_mixed)
    }

    pub fn call(&self) -> Role {
        self.call.unwrap_or_default()
    }

    /// `next_id` is the first number that the segment has not used.
    pub fn id(&mut self, next_id: &mut SiteId) -> SiteId {
        *self
            .id
            .get_or_insert_with(|| std::mem::replace(next_id, SiteId(next_id.0.wrapping_add(1))))
    }

    /// What the capture should be told, after a wait here that had a sample or not.
    pub fn request(
        &mut self,
        key: SiteKey,
        time: Nanos,
        seen: Option<&Interned>,
    ) -> Option<SiteRequest> {
        let is_interpreted = seen.is_some_and(|seen| seen.lack == Some(Lack::RuntimeFrames));
        let is_known = self.is_known();
        let is_due = |last: &mut Option<Nanos>| {
            last.is_none_or(|last| last + REQUEST_PAUSE <= time).then(|| *last = Some(time))
        };
        match (seen, self.is_mixed) {
            (Some(_), true) if !key.is_diffuse() => is_due(&mut self.requested_at)
                .map(|()| SiteRequest::SampleOften { key, is_interpreted }),
            (Some(seen), false) if is_known => {
                is_due(&mut self.described_at)?;
                self.has_whole_returns = seen.returns.is_whole;
                Some(SiteRequest::CheckCallers {
                    key,
                    returns: seen.returns.into(),
                    is_interpreted,
                })
            }
            (None, false) if !is_known => {
                is_due(&mut self.requested_at).map(|()| SiteRequest::Resample(key))
            }
            _ => None,
        }
    }

    fn is_known(&self) -> bool {
        self.agreeing_stacks >= AGREEING_STACKS
    }
}
