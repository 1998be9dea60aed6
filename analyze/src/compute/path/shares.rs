//! Sums the time on many paths by what a reader takes for the same.

use std::cmp::Reverse;
use std::rc::Rc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::step::Part;
use crate::base::ids::PoolIx;
use crate::compute::activity::Activity;
use crate::compute::analysis::Analysis;
use crate::ingest::slice::WaitKind;

/// What the threads of one pool did on the paths.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub pool: PoolIx,
    /// Its stack is marked as estimated if that of any of the time is.
    pub part: Part,
    pub nanos: f64,
}

#[derive(Default)]
pub struct Shares(IndexMap<(PoolIx, Part), f64, FxBuildHasher>);

impl Shares {
    #[inline]
    pub fn add(&mut self, pool: PoolIx, part: Part, nanos: f64) {
        *self.0.entry((pool, part.without_actor())).or_default() += nanos;
    }

    /// The largest first. Stacks that read the same are one.
    pub fn ranked(mut self, analysis: &Analysis) -> Vec<Share> {
        let text = |kind: WaitKind| -> Vec<Rc<str>> {
            let labels = analysis.frames(Activity::Waiting(kind.cause), kind.stack, false);
            labels.into_iter().map(|label| label.text).collect()
        };
        self.0.sort_unstable_by(|a, one, b, other| other.total_cmp(one).then(a.cmp(b)));
        let (mut shares, mut places) = (Vec::<Share>::new(), FxHashMap::default());
        for ((pool, part), nanos) in self.0 {
            let kind = part.kind();
            let is_throttled = matches!(part, Part::Runnable(kind, _) if kind.is_throttled);
            let key = (pool, std::mem::discriminant(&part), is_throttled, kind.map(text));
            let place = *places.entry(key).or_insert_with(|| {
                shares.push(Share { pool, part, nanos: 0.0 });
                shares.len() - 1
            });
            shares[place].nanos += nanos;
            if let Part::Blocked(own, _) | Part::Runnable(own, _) = &mut shares[place].part {
                own.is_estimated |= kind.is_some_and(|kind| kind.is_estimated);
            }
        }
        shares.sort_by_key(|share| Reverse(share.nanos as i64));
        shares
    }
}
