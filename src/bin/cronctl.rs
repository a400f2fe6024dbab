fn main() -> std::process::ExitCode {
    cronward::cli::main()
}
