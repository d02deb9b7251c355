// How a profile is being looked at. The names are those of the parameters in the address.

export interface View {
  search: string;
  /** The key of the node that fills the width. */
  zoom: string;
  /** The table's column, with a leading `-` for the reverse of its usual order. */
  sort: string;
}

export function readView(parameters: URLSearchParams): View {
  const read = (name: keyof View) => parameters.get(name) ?? "";
  return { search: read("search"), zoom: read("zoom"), sort: read("sort") };
}
