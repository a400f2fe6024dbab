fn main() -> std::process::ExitCode {
    cronward::cli::crontab::main()
}
