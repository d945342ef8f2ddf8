//! A bound on what a review takes in memory once it is decoded, which its length alone does not give.

/// How many fields and items the objects of one kind may have.
pub struct Limits {
    most_values: usize,
}

impl Limits {
    /// For a kind that is read through a view: room for 100 containers of 1,000 variables, and half as much again.
    pub const VIEWED: Self = Self { most_values: 500_000 };
    /// For a kind that is decoded whole.
    pub const DECODED: Self = Self { most_values: 30_000 };

    /// Says what is too large in `review`, if anything is.
    pub(super) fn check(&self, kind: &str, review: &str) -> Result<(), String> {
        let most = self.most_values;
        if review.len() > most && review.bytes().filter(|byte| matches!(byte, b'{' | b',')).count() > most {
            return Err(format!("this {kind} has more than {most} fields and items: make it smaller"));
        }
        Ok(())
    }
}
