"""The steps of `kvstore import`, in order: `dumps` reads, `staging` sorts, `loading` writes."""
