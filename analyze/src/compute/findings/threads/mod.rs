//! What held threads up. Each detector is one file, and judges the classes of stalls of its sort.

mod answers;
pub mod classes;
mod cpu_contention;
mod event_loop;
mod forced_waits;
mod hang;
mod pool_exhausted;

use super::class::{Class, ClassKey};
use super::finding::Finding;
use classes::Classes;

type Detector = fn(&Classes, ClassKey, &Class) -> Option<Finding>;

/// The first that applies explains the class.
const DETECTORS: [Detector; 6] = [
    cpu_contention::detect,
    forced_waits::detect,
    pool_exhausted::detect,
    answers::detect,
    hang::detect,
    event_loop::detect,
];

pub fn detect(classes: &Classes, key: ClassKey, class: &Class) -> Option<Finding> {
    DETECTORS.iter().find_map(|detect| detect(classes, key, class))
}
