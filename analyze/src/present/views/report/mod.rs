//! `report`: the data that the page's scripts draw from. `render/html/scripts/data.js` reads it.

mod command_line;
pub mod data;
mod names;
