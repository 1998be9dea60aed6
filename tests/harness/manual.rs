//! The manual's examples, so that tests run what readers copy.

use crate::repository;

/// The fenced blocks of one language in a page, or in the section that starts with a heading.
pub fn blocks(page: &str, heading: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    let section = text.split_once(&format!("# {heading}\n")).expect(heading).1;
    let fence = format!("```{language}\n");
    let blocks = section.split("\n## ").next().unwrap().split(&fence).skip(1);
    let blocks = Vec::from_iter(blocks.map(|rest| rest.split("```").next().unwrap().to_owned()));
    assert!(!blocks.is_empty(), "{page} has no {language} under {heading}");
    blocks
}
