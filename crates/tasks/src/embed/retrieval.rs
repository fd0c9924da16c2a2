//! How often a picture's nearest neighbour, by the cosine of their vectors, has its identity.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use report::{Context, Kind, Result, count, ensure};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_tensor::Matrix;
use serde_json::{Value, json};

use super::Embedding;
use crate::Answer;
use crate::truth::{Headline, Known, Scorer, in_lines, no_line};

/// How many vectors are compared with all the others at one time. This bounds the memory for cosines.
const QUERIES_AT_ONCE: usize = 256;

/// Scores an embedding model by rank-1 retrieval: each picture is looked up among all the others.
pub struct Retrieval {
    path: PathBuf,
    /// Each picture's true identity; `None` if the file has no line for the picture.
    identities: Vec<Option<String>>,
    /// Each answered picture's vector, scaled to a length of 1.
    directions: Mutex<BTreeMap<usize, Vec<f32>>>,
}

impl Retrieval {
    /// Reads the identities of `pictures` from the file at `path`.
    pub fn new(path: &Path, pictures: &[Known]) -> Result<Self> {
        let word =
            |text: &str| (!text.is_empty() && !text.contains([' ', '\t', ','])).then(|| text.to_owned());
        let identities = in_lines(path, pictures, ["identity", "one word, as in `a.jpg alice`"], word)?;
        Ok(Self { path: path.to_owned(), identities, directions: Mutex::default() })
    }
}

/// For each row of the matrix `directions`, the index of the other row with the greatest cosine to it.
/// The rows are unit vectors of `length` numbers.
fn nearest_neighbours(directions: &[f32], length: usize) -> Result<Vec<usize>> {
    let rows = directions.len() / length;
    let all = Matrix::from_data([rows, length], directions);
    let gemm = GemmExecutor::<f32, f32, f32>::default();
    let columns = gemm.prepack_b(all.transposed());
    let mut cosines = Vec::new();
    let mut nearest = Vec::with_capacity(rows);
    for queries in directions.chunks(QUERIES_AT_ONCE * length) {
        let count = queries.len() / length;
        cosines.resize(count * rows, 0.0);
        let queries = GemmInputA::Unpacked(Matrix::from_data([count, length], queries));
        gemm.gemm(&mut cosines, queries, GemmInputB::Packed(&columns), GemmOptions::default())
            .context(Kind::Failed, "cannot compare the vectors")?;
        for cosines in cosines.chunks_exact_mut(rows) {
            let query_row = nearest.len();
            cosines[query_row] = f32::NEG_INFINITY;
            let best = cosines.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            nearest.push(cosines.iter().rposition(|&cosine| cosine == best).unwrap_or(query_row));
        }
    }
    Ok(nearest)
}

impl Scorer for Retrieval {
    fn sources(&self) -> Vec<PathBuf> {
        vec![self.path.clone()]
    }

    fn add(&self, index: usize, answer: &dyn Answer) -> Result<Value> {
        let identity = self.identities[index].as_ref().ok_or_else(no_line)?;
        let vector = &answer.downcast::<Embedding>().0;
        let norm = vector.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
        let direction = vector.iter().map(|&x| (f64::from(x) / norm) as f32).collect();
        report::locked(&self.directions).insert(index, direction);
        Ok(json!({"truth": identity}))
    }

    fn summary(&self) -> Result<(Value, String)> {
        let directions = report::locked(&self.directions);
        let identities: Vec<&Option<String>> =
            directions.keys().map(|&index| &self.identities[index]).collect();
        let mut pictures_of = HashMap::new();
        for &identity in &identities {
            *pictures_of.entry(identity).or_insert(0) += 1;
        }
        // A picture whose identity has no other picture is no query, but it stays in the gallery as a distractor.
        let queries: Vec<usize> =
            (0..identities.len()).filter(|&row| pictures_of[identities[row]] > 1).collect();
        ensure!(!queries.is_empty(), Input, "no two pictures share an identity in `--truth`");

        let matrix: Vec<f32> = directions.values().flatten().copied().collect();
        let nearest = nearest_neighbours(&matrix, matrix.len() / identities.len())?;
        let hits = queries.iter().filter(|&&row| identities[nearest[row]] == identities[row]).count();
        let rank1 = hits as f64 / queries.len() as f64;
        let text = format!("rank-1 {:.2}% over {}", 100.0 * rank1, count(queries.len(), "picture"));
        Ok((json!({"pictures": queries.len(), "rank1": rank1}), text))
    }

    fn headline(&self) -> Result<Headline> {
        Ok(Headline::higher("rank-1", &self.summary()?.0["rank1"]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_neighbour_is_found_across_blocks_of_queries() {
        // Points on a circle, in pairs that lie close together, with the partners far apart in the list.
        let pairs = QUERIES_AT_ONCE + 9;
        let angle = |row: usize| 0.02 * (row % pairs) as f32 + 0.004 * (row / pairs) as f32;
        let directions: Vec<f32> =
            (0..2 * pairs).flat_map(|row| [angle(row).cos(), angle(row).sin()]).collect();
        let partners: Vec<usize> = (0..2 * pairs).map(|row| (row + pairs) % (2 * pairs)).collect();
        assert_eq!(nearest_neighbours(&directions, 2).unwrap(), partners);
    }
}
