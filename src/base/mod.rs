//! Utilities that every other layer uses: names, labels and annotations, validation results, settings and text.

pub mod findings;
pub mod names;
pub mod objects;
pub mod record_index;
pub mod settings;
pub mod table;
pub mod tags;
#[cfg(test)]
pub mod test_settings;
pub mod text;
pub mod yaml;
