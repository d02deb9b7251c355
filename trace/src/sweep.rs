//! Many runs, compared in one table.
