//! Parses YAML, with a limit on its aliases, which could otherwise expand a few lines into gigabytes.

use std::collections::HashMap;

use report::{Result, error};
use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, ScanError, Yaml, YamlLoader};

/// The most memory, in bytes, that expanding a document's aliases may take.
const MOST_COPIED: usize = 16 << 20;

/// The first document in `text`.
pub fn parse(text: &str) -> Result<Yaml> {
    let invalid = |cause| error!(Input, "it is not valid YAML: {cause}").hint("mend that line");
    if copies_too_much(text).map_err(invalid)? {
        let limit = report::bytes(MOST_COPIED as u64);
        return Err(error!(Input, "its YAML aliases stand for more than {limit}")
            .hint("write the names out, without `&` and `*`"));
    }
    Ok(YamlLoader::load_from_str(text).map_err(invalid)?.into_iter().next().unwrap_or(Yaml::Null))
}

/// Whether expanding the aliases in `text` would take more than [`MOST_COPIED`] bytes. Nothing is expanded here.
fn copies_too_much(text: &str) -> Result<bool, ScanError> {
    let mut parser = Parser::new_from_str(text);
    // `sizes` has the bytes of each anchor's node. `open` has the anchor and starting `total` of each open list or map.
    let mut sizes = HashMap::new();
    let mut open = Vec::new();
    let mut total = 0;
    let mut copied = 0;
    while copied <= MOST_COPIED {
        total += size_of::<Yaml>();
        match parser.next_token()?.0 {
            Event::StreamEnd => return Ok(false),
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => open.push((anchor, total)),
            Event::SequenceEnd | Event::MappingEnd => {
                sizes.extend(open.pop().map(|(anchor, start)| (anchor, total - start)));
            }
            Event::Scalar(value, _, anchor, _) => {
                total += value.len();
                sizes.insert(anchor, value.len());
            }
            Event::Alias(anchor) => {
                let size = sizes.get(&anchor).copied().unwrap_or_default();
                total += size;
                copied += size;
            }
            _ => {}
        }
    }
    Ok(true)
}
