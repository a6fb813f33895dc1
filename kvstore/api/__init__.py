"""The contract with users: operations, errors and limits. Shared by server and client."""
