//! Sums the time on many paths by what a reader takes for the same.

use std::cmp::Reverse;
use std::rc::Rc;

use indexmap::IndexMap;
use offtrace_format::State;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::step::Part;
use crate::base::ids::PoolIx;
use crate::compute::common::activity::Activity;
use crate::compute::common::analysis::Analysis;
use crate::ingest::slice::{Cause, WaitKind};
use crate::stacks::symbolize::labels::LabelKind;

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
        *self.0.entry((pool, Self::told_apart(part))).or_default() += nanos;
    }

    /// A wait for a CPU is the same thing whatever came before it.
    #[inline]
    pub fn told_apart(part: Part) -> Part {
        let Part::Runnable(WaitKind { is_throttled, .. }, _) = part else {
            return part.without_actor();
        };
        let (cause, state) = (Cause::Queued, State::RUNNABLE);
        Part::Runnable(
            WaitKind { cause, state, stack: None, is_estimated: false, is_throttled },
            None,
        )
    }

    /// The largest first. Stacks that read the same are one.
    pub fn ranked(mut self, analysis: &Analysis) -> Vec<Share> {
        let text = |kind: WaitKind| -> Vec<Rc<str>> {
            let mut labels = analysis.frames(Activity::Waiting(kind.cause), kind.stack, false);
            // An interpreter makes one call in several ways, as it warms up.
            if let Some(innermost) = labels.iter().rposition(|it| it.kind == LabelKind::Jit) {
                labels.truncate(innermost + 1);
                labels.retain(|label| label.kind == LabelKind::Jit);
                let leaves = kind.stack.map(|stack| analysis.classifier.key_frames(stack));
                return labels
                    .into_iter()
                    .map(|it| it.text)
                    .chain(leaves.unwrap_or_default())
                    .collect();
            }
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
