fn main() -> std::process::ExitCode {
    cronward::fleet::main()
}
