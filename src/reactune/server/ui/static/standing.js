import { element } from "./dom.js";

const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const figure = (value, meaning) => element("div", "figure", element("b", "", value), element("span", "quiet", meaning));

function successFigure(rate, who) {
  if (!rate) return figure("no outcome yet", `success in ${who}`);
  const [low, high] = rate.interval.map((end) => percent(end, 1));
  return figure(percent(rate.rate, 1), `success in ${who}: ${rate.successes} of ${rate.n}, ${low} to ${high}`);
}

function savedFigure({ money_saved, money_error, currency, bill_saved, calls_saved }) {
  if (bill_saved === null) return figure("not known yet", "saved: the control group is still too small");
  const shares = `${percent(bill_saved)} of the bill, and ${percent(calls_saved)} of the calls`;
  if (money_saved === null) return figure(`about ${percent(bill_saved)}`, `saved: ${shares}`);
  return figure(`${currency}${money_saved.toFixed(2)}`, `saved so far, give or take ${currency}${money_error.toFixed(2)}: ${shares}`);
}

export function showStandings(place, byAgent) {
  const all = Object.entries(byAgent);
  place.hidden = !all.length;
  const heading = (agent) => (all.length > 1 ? [element("p", "asked", agent || "The main agent")] : []);
  place.replaceChildren(...all.flatMap(([agent, standing]) => [...heading(agent), ...figures(standing)]));
}

function figures(standing) {
  const { success, loss_bound, margin, trial_share, notice } = standing;
  const warning = notice && element("p", "bad", notice);
  return [
    savedFigure(standing),
    successFigure(success.cascade, "the cascade"),
    successFigure(success.control, "the control group"),
    figure(`≤ ${percent(loss_bound, 1)}`, `the bound on the trial's loss, which falls as outcomes come. The margin is ${percent(margin, 1)}.`),
    figure(percent(trial_share), "of new conversations are in the trial"),
    ...(warning ? [warning] : []),
  ];
}

export function dayBars(days) {
  const bars = Object.entries(days).map(([day, [agreed, compared]]) => {
    const bar = Object.assign(element("span", compared ? "day" : "day none"), { title: `${day}: ${agreed} of ${compared}` });
    bar.style.setProperty("--share", compared ? agreed / compared : 0);
    return bar;
  });
  return element("span", "days", ...bars);
}
