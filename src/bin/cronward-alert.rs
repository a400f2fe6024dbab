fn main() -> std::process::ExitCode {
    cronward::alert::main()
}
