//! The `stepweave` command.

/// A request makes many small allocations, which is what mimalloc is built for.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    stepweave_cli::main()
}
