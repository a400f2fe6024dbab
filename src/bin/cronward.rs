fn main() -> std::process::ExitCode {
    cronward::daemon::main()
}
