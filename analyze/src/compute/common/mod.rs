//! What every computation shares: the analysis, its selection, and the names of things.

pub mod activity;
pub mod analysis;
pub mod names;
pub mod objects;
pub mod percentiles;
pub mod places;
pub mod pods;
pub mod pools;
pub mod selection;
pub mod sessions;
pub mod steps;
pub mod task_words;
