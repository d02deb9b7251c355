import icon from "../icon.svg";

export function Brand() {
  return (
    <span className="brand">
      <img src={icon} alt="" width={18} height={18} />
      Warpwatch
    </span>
  );
}
