//! Shares a count among stacks.

use warpwatch_profile::Weight;

/// Shares a total in proportion to weights, in whole numbers that add up to it.
///
/// Stacks taken early in a kernel's life have no weight, and count only where there is no other.
pub fn apportion(
    total: u64,
    weights: impl Iterator<Item = Weight> + Clone,
) -> impl Iterator<Item = u64> {
    let is_weighed = weights.clone().any(|weight| weight.value > 0);
    let sizes = weights
        .map(move |weight| u128::from(if is_weighed { weight.value } else { weight.observations }));
    let sum: u128 = sizes.clone().sum();
    // Scaled down so that the products below fit.
    let shift = (u128::BITS - sum.leading_zeros()).saturating_sub(63);
    let (mut so_far, mut given) = (0, 0);
    sizes.map(move |size| {
        so_far += size;
        let due =
            ((so_far >> shift) * u128::from(total) + (sum >> shift) / 2).checked_div(sum >> shift);
        let due = u64::try_from(due.unwrap_or(0)).unwrap_or(total);
        due - std::mem::replace(&mut given, due)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(total: u64, weights: &[(u64, u64)]) -> Vec<u64> {
        apportion(
            total,
            weights.iter().map(|&(value, observations)| Weight { value, observations }),
        )
        .collect()
    }

    #[test]
    fn a_count_is_shared_by_weight() {
        assert_eq!(shares(4000, &[(10, 1), (30, 9)]), [1000, 3000]);
        assert_eq!(shares(10, &[(0, 5), (7, 1)]), [0, 10]);
        assert_eq!(shares(10, &[(0, 4), (0, 1)]), [8, 2]);
    }

    #[test]
    fn shares_always_add_up_to_the_count() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut any = || random.u64(..) >> random.u32(0..64);
        for length in (1..20).cycle().take(2000) {
            let (total, weights) = (any(), (0..length).map(|_| (any(), 1)).collect::<Vec<_>>());
            assert_eq!(shares(total, &weights).iter().sum::<u64>(), total);
        }
    }
}
