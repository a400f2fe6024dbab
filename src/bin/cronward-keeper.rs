fn main() -> std::process::ExitCode {
    cronward::keeper::main()
}
