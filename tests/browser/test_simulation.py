"""The Simulation page."""


def test_study_shows_partial_results_and_its_cohort_gives_power(visitor):
    visitor.open_page("Simulation")
    visitor.select_option("The paper's settings", "500 patients, 12 months")
    visitor.fill_input("Replicates", 1000)
    visitor.click_button("Run the study", wait=False)
    visitor.expect_text("These are the results so far")
    visitor.click_button("Cancel")
    visitor.expect_text("Simulating was cancelled")
    losses = visitor.download_table("Every replicate")
    assert losses.groupby(["replicate", "method"]).size().eq(3).all()
    assert len(visitor.download_table("This table")) == 3

    visitor.click_button("Open a simulated cohort")
    visitor.expect_text("How 500 patients moved")
    visitor.open_page("Simulation")
    visitor.click_button("Is my cohort big enough?")
    visitor.fill_input("Hazard ratio", 6)
    visitor.fill_input("Replicates", 2)
    visitor.click_button("Estimate")
    assert visitor.download_table("This table")["power"].tolist() == [1, 1, 1]
    visitor.expect_text("at least four times in five for every transition")
    visitor.expect_text("Hazard ratio 6 for each variable in turn")


def test_decimal_commas_are_refused_and_study_ends_with_conclusion(visitor):
    visitor.open_page("Simulation")
    visitor.click_button("Variables, effects, methods and seed")
    visitor.fill_input("Ward → ICU coefficients", "1,5 -1 0,5")
    visitor.expect_text("Ward → ICU coefficients: '1,5' could be one number or two")
    visitor.fill_input("Ward → ICU coefficients", "1.5 -1 0.5")
    visitor.fill_input("Patients", 100)
    visitor.fill_input("Replicates", 1)
    visitor.click_button("Run the study")
    visitor.expect_text("ranks best in this design")
